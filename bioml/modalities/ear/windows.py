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
_LONGEST = 480  # pixels: a larger photo is shrunk to this side
_FACTOR = 1.2  # between the sizes of two levels of the pyramid
_STRIDE = 2  # pixels between the windows of `scan_windows`
_NO_EAR = 0.3  # A window that overlaps every ear by less is a negative.
_SMALLEST_NEGATIVE = 0.1  # of the largest window that fits the photo
_TRIES_PER_NEGATIVE = 30
_HARD_NEGATIVE_SCORE = 0.5  # above which a negative is a false alarm
_POOL = 24_000  # windows of each class
_LEAST_LOG_ODDS = -2  # of a window that is worth listing
_MOST_PER_PHOTO = 100
_TEST_PAIRS = 10


def pyramid(photo: Image.Image, aspect: float) -> list[np.ndarray]:
    """Squeezed so that a window shows a box of that width for its height."""
    shrink = min(1, _LONGEST / max(photo.size))
    size = np.array(photo.size) * shrink * [1, min(aspect, 1)] / [max(aspect, 1), 1]
    count = max(int(np.log(size.min() / WINDOW) / np.log(_FACTOR)), 0) + 1
    # The smallest level is the one that a window just fits.
    sizes = np.round(np.outer(_FACTOR ** np.arange(count)[::-1], size * WINDOW / size.min()))
    return resized(photo.convert("L"), [(int(w), int(h)) for w, h in sizes])


def scan_levels(params: dict[str, Any], levels: Sequence[np.ndarray]) -> list[np.ndarray]:
    atlas = pack(levels, gap=_STRIDE)
    return list(atlas.levels(np.asarray(_scan(params, atlas.pixels)), _STRIDE, WINDOW))


def find_ears(
    state: State, photo: Image.Image, *, mirrored: bool = True, most: int = 20
) -> np.ndarray:
    """The mirror image is scanned too, so a model of right ears finds left ones."""
    levels = pyramid(photo, float(state["aspect"][0]))
    found = []
    for flipped in (False, True) if mirrored else (False,):
        scanned = scan_levels(state, [level[:, ::-1] if flipped else level for level in levels])
        for level, odds in zip(levels, scanned, strict=True):
            y, x = np.nonzero(odds > _LEAST_LOG_ODDS)
            left = level.shape[1] - WINDOW - _STRIDE * x if flipped else _STRIDE * x
            in_level = np.c_[left, _STRIDE * y, np.full((len(y), 2), WINDOW)]
            scale = np.divide(photo.size, level.shape[::-1])
            boxes = in_level * np.tile(scale, 2)
            found.append(np.c_[boxes, special.expit(odds[y, x].astype(float))])
    return suppress(np.concatenate(found), most=most)


def judge_windows(
    state: State, labelled: MarkedPhoto, degrees: float, seed: Sequence[int]
) -> list[bool]:
    """Whether each test window is classified rightly: ears, then as many negatives."""
    rng = np.random.default_rng(seed)
    aspect = float(state["aspect"][0])
    if not len(labelled.boxes):
        return []
    views = Augment(rotation=degrees)
    ears, negatives = _draw_windows(views, labelled, aspect, _TEST_PAIRS, rng)
    logits = np.asarray(_classify(state, np.stack(ears + negatives)))
    labels = np.repeat([1, 0], _TEST_PAIRS)
    return (logits.argmax(axis=1) == labels).tolist()


def train_windows(
    config: EarConfig,
    photos: Sequence[MarkedPhoto],
    validation: Sequence[MarkedPhoto],
    workdir: Path | None,
) -> State:
    """Train once on random windows, scan for its false alarms, and train again with those too."""
    # Optax is slow to import.
    from bioml.training.loop import Task, class_metrics, fit, validation_by_accuracy

    rng = np.random.default_rng(config.seed)
    boxes = np.concatenate([photo.boxes for photo in photos])
    aspect = float(np.median(boxes[:, 2] / boxes[:, 3]))
    per_photo = min(math.ceil(_POOL / len(photos)), _MOST_PER_PHOTO)

    def cut(marked: Sequence[MarkedPhoto]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        drawn = [
            _draw_windows(config.augment, photo, aspect, per_photo, rng)
            for photo in progress(marked, "Cutting windows")
        ]
        on_ears = [window for windows, _ in drawn for window in windows]
        return on_ears, [window for _, windows in drawn for window in windows]

    ears, negatives = map(np.stack, cut(photos))

    def forward(variables: Any, batch: tuple[Array, Array], _: Array | None) -> Any:
        return class_metrics(_classify(variables["params"], batch[0]), batch[1]), {}

    validator = None
    if validation:
        others = cut(validation)
        labels = np.repeat([1, 0], list(map(len, others)))
        validator = validation_by_accuracy((np.stack(others[0] + others[1]), labels), forward)

    def learn(variables: Any, negatives: np.ndarray, folder: Path | None) -> Any:
        def draw(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
            labels = np.arange(config.training.batch) % 2
            windows = [
                pool[rng.integers(len(pool), size=len(labels))] for pool in (ears, negatives)
            ]
            return np.where(labels[:, None, None], *windows), labels

        task = Task(variables, forward, draw, validation=validator, tuned=True)
        return fit(task, config.training, config.seed, folder)

    def state(variables: Any) -> State:
        return variables["params"] | {"aspect": np.array([aspect], np.float32)}

    fresh = WindowClassifier().init(jax.random.key(config.seed), np.zeros((1, *_SIZE), np.float32))
    first = learn(fresh, negatives, workdir / "before-mining" if workdir else None)
    hard = []
    for photo, true in progress(photos, "Mining hard negatives"):
        found = find_ears(state(first), photo, mirrored=False, most=max(per_photo // 4, 2))
        false_alarms = found[_no_ear(found, true) & (found[:, 4] > _HARD_NEGATIVE_SCORE)]
        grey = photo.convert("L")
        hard += [cut_box(grey, box, _SIZE) for box in false_alarms]
    log.info(f"Found {len(hard)} hard negatives")
    return state(learn(first, np.stack([*negatives, *hard]), workdir))


def _draw_windows(
    settings: Augment, labelled: MarkedPhoto, aspect: float, count: int, rng: np.random.Generator
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """`count` augmented windows on ears, if the photo has any, and `count` elsewhere."""
    grey = labelled.photo.convert("L")
    ears = []
    if len(labelled.boxes):
        ears = [
            varied(settings, grey, rng.choice(labelled.boxes), _SIZE, rng) for _ in range(count)
        ]
    tallest = min(grey.height, grey.width / aspect)
    log_shares = rng.uniform(np.log(_SMALLEST_NEGATIVE), 0, _TRIES_PER_NEGATIVE * count)
    heights = tallest * np.exp(log_shares)
    sides = np.c_[aspect * heights, heights]
    boxes = np.c_[rng.random(sides.shape) * (grey.size - sides), sides]
    negatives = np.resize(boxes[_no_ear(boxes, labelled.boxes)], (count, 4))
    return ears, [varied(settings, grey, box, _SIZE, rng) for box in negatives]


def _no_ear(boxes: np.ndarray, true: np.ndarray) -> np.ndarray:
    return overlaps(boxes, true).max(axis=1, initial=0) < _NO_EAR


@tuned_jit
def _scan(params: dict[str, Any], pixels: Array) -> Array:
    return scan_windows(params, pixels / 255.0)


@jax.jit
def _classify(params: dict[str, Any], windows: Array) -> Array:
    return jnp.asarray(WindowClassifier().apply({"params": params}, windows / 255.0))
