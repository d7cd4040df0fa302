"""Train any Flax module. Randomness and batches are functions of (seed, step), so a run that is
killed and started again ends where it would have."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from bioml.runtime.compiling import tuned_jit
from bioml.runtime.errors import InputError
from bioml.runtime.progress import log, progress
from bioml.training.checkpoints import Checkpoints
from bioml.training.devices import place, shardings
from bioml.training.settings import Training

Variables = dict[str, Any]  # "params", and collections such as "batch_stats"
Figures = dict[str, Array]  # "loss", and whatever else is worth a curve


class Task(NamedTuple):
    """`forward(variables, batch, training)` gives the figures and the changed collections."""

    variables: Variables
    forward: Callable[[Variables, Any, bool], tuple[Figures, Variables]]
    draw_batch: Callable[[np.random.Generator], Any]
    augment: Callable[[Array, Any], Any] = lambda _, batch: batch
    validation: Sequence[Any] = ()


def fit(task: Task, settings: Training, seed: int, workdir: Path | None) -> Variables:
    """Go on from `workdir`'s checkpoint, if any. Return the best validated variables, or the last.

    Without a `workdir` nothing is written.
    A checkpoint holds the best variables beside the latest, so the two can never disagree.
    """
    everywhere, split = shardings(settings.batch)
    optimizer = _optimizer(settings)
    state = {
        "latest": task.variables,
        "optimizer": jax.jit(optimizer.init)(task.variables["params"]),
        "best": task.variables,
        "best_loss": np.float32(np.inf),
        "stale": np.int32(0),
    }
    state = place(state, everywhere)
    step = tuned_jit(
        partial(_step, task, optimizer, seed),
        out_shardings=everywhere,
    )
    validate = jax.jit(lambda v, batch: task.forward(v, batch, False)[0], out_shardings=everywhere)

    def batch_for(number: int) -> Any:
        return place(task.draw_batch(np.random.default_rng([seed, number])), split)

    with Checkpoints(workdir) as checkpoints:
        saved, state = checkpoints.restore(state)
        recent: list[Figures] = []
        batch = batch_for(saved + 1)
        for number in progress(range(saved + 1, settings.steps + 1), "Training"):
            if settings.patience and not recent and int(state["stale"]) >= settings.patience:
                log.info(f"Stopped early at step {saved}: validation has ceased to improve.")
                break
            state, figures = step(state, batch, number)
            batch = batch_for(number + 1)  # while the devices work
            recent.append(jax.device_get(figures))
            _require_finite(recent[-1], number, saved)
            if number % settings.checkpoint_every and number < settings.steps:
                continue
            record = {"step": number, **_means(recent)}
            if task.validation:
                unseen = _means(
                    [validate(state["latest"], place(b, split)) for b in task.validation]
                )
                _require_finite(unseen, number, saved)
                record |= {f"val_{name}": value for name, value in unseen.items()}
            state |= _best_so_far(state, record.get("val_loss"), everywhere)
            checkpoints.save(number, state, record)
            log.info("  ".join(f"{name} {round(value, 4)}" for name, value in record.items()))
            saved, recent = number, []
    return jax.device_get(state["best"])


def class_figures(logits: Array, labels: Array) -> Figures:
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
    return {"loss": loss, "accuracy": (logits.argmax(axis=1) == labels).mean()}


def _optimizer(settings: Training) -> optax.GradientTransformation:
    rate, warmup = settings.learning_rate, min(settings.warmup, settings.steps // 2)
    after = (
        optax.cosine_decay_schedule(rate, settings.steps - warmup, alpha=0.01)
        if settings.schedule == "cosine"
        else optax.constant_schedule(rate)
    )
    rising = optax.linear_schedule(rate / (warmup + 1), rate, warmup)
    return optax.adamw(
        optax.join_schedules([rising, after], [warmup]), weight_decay=settings.weight_decay
    )


def _step(
    task: Task,
    optimizer: optax.GradientTransformation,
    seed: int,
    state: Variables,
    batch: Any,
    number: Array,
) -> tuple[Variables, Figures]:
    batch = task.augment(jax.random.fold_in(jax.random.key(seed), number), batch)
    variables = state["latest"]

    def loss(params: Any) -> tuple[Array, tuple[Figures, Variables]]:
        figures, changed = task.forward({**variables, "params": params}, batch, True)
        return figures["loss"], (figures, changed)

    gradient, (figures, changed) = jax.grad(loss, has_aux=True)(variables["params"])
    updates, moments = optimizer.update(gradient, state["optimizer"], variables["params"])
    latest = {**variables, **changed, "params": optax.apply_updates(variables["params"], updates)}
    # Weights that have overflowed must not be saved just because their loss is yet to be seen.
    sound = jnp.isfinite(jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(latest)])).all()
    figures["loss"] = jnp.where(sound, figures["loss"], jnp.nan)
    return {**state, "latest": latest, "optimizer": moments}, figures


def _means(records: Sequence[Figures]) -> dict[str, float]:
    return {name: float(np.mean([float(r[name]) for r in records])) for name in records[0]}


def _require_finite(figures: dict[str, Any], step: int, saved: int) -> None:
    if not math.isfinite(figures["loss"]):
        kept = f"the checkpoint of step {saved} is kept" if saved else "nothing was saved"
        raise InputError(
            f"the loss is not finite at step {step}, and {kept}: "
            f"lower training.learning_rate{', in a new --workdir' if saved else ''}"
        )


def _best_so_far(state: Variables, loss: float | None, sharding: Any) -> Variables:
    if loss is not None and np.float32(loss) >= float(state["best_loss"]):
        return place({"stale": np.int32(int(state["stale"]) + 1)}, sharding)
    marks = {"best_loss": np.float32(np.inf if loss is None else loss), "stale": np.int32(0)}
    return {"best": state["latest"], **place(marks, sharding)}
