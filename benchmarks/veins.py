"""Against bob.bio.vein, on synthetic fingers of 240 x 320.

`max-curvature` is one image to its binary veins. `miura-match` is 8 probes against 128 templates.
`vein-pipeline` is 8 raw images, one after another, to their veins: by `vein/paper`, and by Bob's
default mask, normalisation and maximum curvature.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from benchmarks.harness import BOB, Benchmark

SHIFT = 30


def fingers(count: int) -> tuple[np.ndarray, np.ndarray]:
    from bioml.modalities.vein.synthetic import make_identity, render_finger

    rng = np.random.default_rng(0)
    images, masks = zip(
        *(render_finger(make_identity(rng), rng) for _ in range(count)), strict=True
    )
    return np.array(images), np.array(masks)


def our_veins(images: np.ndarray, masks: np.ndarray) -> Callable[[], Any]:
    from bioml import ops
    from bioml.runtime.compiling import tuned_jit

    find = tuned_jit(lambda i, mask: ops.above_median(ops.maximum_curvature(i / 255, mask)))
    return lambda: [np.asarray(find(*pair)) for pair in zip(images, masks, strict=True)]


def bob_veins(images: np.ndarray, masks: np.ndarray) -> Callable[[], Any]:
    from bob.bio.vein.extractor import MaximumCurvature

    return lambda: [MaximumCurvature()(pair) for pair in zip(images / 255, masks, strict=True)]


def same_veins(ours: np.ndarray, theirs: np.ndarray) -> None:
    """The two differ in their kernels' details: nearly all pixels must have a partner nearby."""
    sides = ours[0] > 0, theirs[0] > 0
    shares = [ndimage.maximum_filter(a, 3)[b].mean() for a, b in (sides, sides[::-1])]
    print(f"max-curvature: {shares[0]:.1%} and {shares[1]:.1%} lie within a pixel of the other's")
    np.testing.assert_array_less(0.85, shares)


def templates() -> tuple[np.ndarray]:
    return (np.array(our_veins(*fingers(128))()),)


def our_match(veins: np.ndarray) -> Callable[[], Any]:
    from bioml import ops
    from bioml.runtime.compiling import tuned_jit
    from bioml.runtime.devices import on_devices

    match = tuned_jit(partial(ops.miura_match, veins[:8], shift=(SHIFT, SHIFT)))

    def work() -> Any:
        return np.hstack(list(on_devices(lambda p: np.asarray(match(p)), np.split(veins, 16))))

    return work


def bob_match(veins: np.ndarray) -> Callable[[], Any]:
    from bob.bio.vein.algorithm import MiuraMatch

    matcher, floats = MiuraMatch(ch=SHIFT, cw=SHIFT), veins.astype(float)
    return lambda: [[matcher.score(model, probe) for model in floats] for probe in floats[:8]]


def same_scores(ours: np.ndarray, theirs: np.ndarray) -> None:
    """Where two shifts tie, each side may take another, with a slightly different divisor."""
    np.testing.assert_array_less(0.9, np.isclose(ours, theirs, atol=1e-6).mean())
    np.testing.assert_allclose(ours, theirs, atol=0.01)


def our_pipeline(images: np.ndarray, _: np.ndarray) -> Callable[[], Any]:
    import bioml

    samples = bioml.make_samples(images, split=["train"] * len(images))
    model = bioml.fit(bioml.load_config("vein/paper"), samples)
    return lambda: [model.templates([sample])[0] for sample in samples]


def bob_pipeline(images: np.ndarray, _: np.ndarray) -> Callable[[], Any]:
    from bob.bio.vein import extractor, preprocessor

    steps = preprocessor.NoCrop, preprocessor.TomesLeeMask, preprocessor.HuangNormalization
    prepare = preprocessor.Preprocessor(*(step() for step in steps), preprocessor.NoFilter())
    return lambda: [extractor.MaximumCurvature()(prepare(image)) for image in images]


def both_find_veins(ours: np.ndarray, theirs: np.ndarray) -> None:
    np.testing.assert_array_less(0.005, [side.mean(axis=(1, 2)) for side in (ours, theirs)])


CURVATURE = Benchmark(our_veins, {BOB: bob_veins}, {}, np.array, same_veins, partial(fingers, 1))
MATCH = Benchmark(our_match, {BOB: bob_match}, {}, np.array, same_scores, templates)
PIPELINE = Benchmark(
    our_pipeline, {BOB: bob_pipeline}, {}, np.array, both_find_veins, partial(fingers, 8)
)
