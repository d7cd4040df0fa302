"""The paper's window classifier as a detector."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image
from scipy import special

from bioml.data.boxes import overlaps, suppress
from bioml.jobs.fitted import State
from bioml.modalities.ear.config import EarConfig
from bioml.modalities.ear.pyramid import pack, resized
from bioml.modalities.ear.views import MarkedPhoto, cut_box, varied
from bioml.models.ear_cnn import WINDOW, WindowClassifier, scan_windows
from bioml.runtime.compiling import tuned_jit
from bioml.runtime.progress import log, progress
from bioml.training.settings import Augment

_SIZE = WINDOW, WINDOW
_LONGEST = 480
_FACTOR = 1.2
_NO_EAR = 0.3  # A window that overlaps no ear by this much is none.
_POOL = 24_000  # windows of each class
_LEAST_LOG_ODDS = -2  # of a window that is worth listing
_MOST_A_PHOTO = 100
_TEST_PAIRS = 10
_TEST_VIEWS = Augment(rotation=35)


def pyramid(photo: Image.Image, aspect: float) -> list[np.ndarray]:
    """Squeezed so that a window shows a box of that width for its height."""
    size = (
        np.array(photo.size)
        * min(1, _LONGEST / max(photo.size))
        * [1, min(aspect, 1)]
        / [max(aspect, 1), 1]
    )
    count = max(int(np.log(size.min() / WINDOW) / np.log(_FACTOR)), 0) + 1
    # The smallest level is the one that a window just fits.
    sizes = np.round(np.outer(_FACTOR ** np.arange(count)[::-1], size * WINDOW / size.min()))
    return resized(photo.convert("L"), [(int(w), int(h)) for w, h in sizes])


def scan_levels(params: dict[str, Any], levels: Sequence[np.ndarray]) -> list[np.ndarray]:
    atlas = pack(levels, gap=2)
    return list(atlas.levels(np.asarray(_scan(params, atlas.pixels)), 2, WINDOW))


def find_ears(
    state: State, photo: Image.Image, *, mirrored: bool = True, most: int = 20
) -> np.ndarray:
    """The mirror image is scanned too, so a model of right ears finds left ones."""
    levels = pyramid(photo, float(state["aspect"][0]))
    found = []
    for flip in (1, -1) if mirrored else (1,):
        scanned = scan_levels(state, [level[:, ::flip] for level in levels])
        for level, odds in zip(levels, scanned, strict=True):
            y, x = np.nonzero(odds > _LEAST_LOG_ODDS)
            left = 2 * x if flip == 1 else level.shape[1] - WINDOW - 2 * x
            boxes = np.c_[left, 2 * y, np.full((len(y), 2), WINDOW)] * np.tile(
                np.divide(photo.size, level.shape[::-1]), 2
            )
            found.append(np.c_[boxes, special.expit(odds[y, x].astype(float))])
    return suppress(np.concatenate(found), most=most)


def judge_windows(state: State, marked: MarkedPhoto, seed: Sequence[int]) -> list[bool]:
    """Whether it is right on as many ears, turned by up to 35 degrees, as other windows."""
    rng = np.random.default_rng(seed)
    aspect = float(state["aspect"][0])
    if not len(marked.boxes):
        return []
    ears, others = _draw_windows(_TEST_VIEWS, marked, aspect, _TEST_PAIRS, rng)
    logits = np.asarray(_classify(state, np.stack(ears + others)))
    return list(map(bool, logits.argmax(axis=1) == np.repeat([1, 0], _TEST_PAIRS)))


def train_windows(config: EarConfig, marked: Sequence[MarkedPhoto], workdir: Path | None) -> State:
    """Train once on random windows, scan for its false alarms, and train again with those too."""
    from bioml.training.loop import Task, class_metrics, fit  # Optax is slow to import.

    rng = np.random.default_rng(config.seed)
    boxes = np.concatenate([photo.boxes for photo in marked])
    aspect = float(np.median(boxes[:, 2] / boxes[:, 3]))
    each = min(math.ceil(_POOL / len(marked)), _MOST_A_PHOTO)
    drawn = [
        _draw_windows(config.augment, m, aspect, each, rng)
        for m in progress(marked, "Cutting windows")
    ]
    ears, others = (np.stack([window for pair in drawn for window in pair[n]]) for n in (0, 1))

    def forward(variables: Any, batch: tuple[Array, Array], _: Array | None) -> Any:
        return class_metrics(_classify(variables["params"], batch[0]), batch[1]), {}

    def learn(variables: Any, others: np.ndarray, folder: Path | None) -> Any:
        def draw(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
            labels = np.arange(config.training.batch) % 2
            windows = [pool[rng.integers(len(pool), size=len(labels))] for pool in (ears, others)]
            return np.where(labels[:, None, None], *windows), labels

        return fit(Task(variables, forward, draw, tuned=True), config.training, config.seed, folder)

    def state(variables: Any) -> State:
        return variables["params"] | {"aspect": np.array([aspect], np.float32)}

    fresh = WindowClassifier().init(jax.random.key(config.seed), np.zeros((1, *_SIZE), np.float32))
    first = learn(fresh, others, workdir and workdir / "before-mining")
    hard = []
    for photo, true in progress(marked, "Mining hard negatives"):
        found = find_ears(state(first), photo, mirrored=False, most=max(each // 4, 2))
        grey = photo.convert("L")
        hard += [
            cut_box(grey, box, _SIZE) for box in found[_no_ear(found, true) & (found[:, 4] > 0.5)]
        ]
    log.info(f"Found {len(hard)} hard negatives")
    return state(learn(first, np.stack([*others, *hard]), workdir))


def _draw_windows(
    settings: Augment, marked: MarkedPhoto, aspect: float, count: int, rng: np.random.Generator
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    grey = marked.photo.convert("L")
    ears = [
        varied(settings, grey, rng.choice(marked.boxes), _SIZE, rng)
        for _ in range(count if len(marked.boxes) else 0)
    ]
    heights = min(grey.height, grey.width / aspect) * np.exp(
        rng.uniform(np.log(0.1), 0, 30 * count)
    )
    sides = np.c_[aspect * heights, heights]
    boxes = np.c_[rng.random(sides.shape) * (grey.size - sides), sides]
    return ears, [
        varied(settings, grey, box, _SIZE, rng)
        for box in np.resize(boxes[_no_ear(boxes, marked.boxes)], (count, 4))
    ]


def _no_ear(boxes: np.ndarray, true: np.ndarray) -> np.ndarray:
    return overlaps(boxes, true).max(axis=1, initial=0) < _NO_EAR


@tuned_jit
def _scan(params: dict[str, Any], pixels: Array) -> Array:
    return scan_windows(params, pixels / 255.0)


@jax.jit
def _classify(params: dict[str, Any], windows: Array) -> Array:
    return jnp.asarray(WindowClassifier().apply({"params": params}, windows / 255.0))
