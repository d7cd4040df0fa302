"""100 iterations of each level set on a synthetic finger of 240 x 320, in float32."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import Benchmark
from benchmarks.veins import fingers

ITERATIONS = 100


def inputs() -> tuple[np.ndarray, np.ndarray]:
    images, masks = fingers(1)
    return images[0] / np.float32(255), np.where(np.roll(masks[0], 4, 0), 2, -2).astype(np.float32)


def ours(name: str, image: np.ndarray, start: np.ndarray) -> Callable[[], Any]:
    from bioml import ops
    from bioml.runtime.compiling import tuned_jit

    solve = tuned_jit(partial(getattr(ops, name), iterations=ITERATIONS, tolerance=0))
    return lambda: solve(image, start).mask.block_until_ready()


def scikit_image(image: np.ndarray, start: np.ndarray) -> Callable[[], Any]:
    from skimage.segmentation import chan_vese

    return lambda: chan_vese(image, tol=0, max_num_iter=ITERATIONS, init_level_set=start)


def opencv(image: np.ndarray, start: np.ndarray) -> Callable[[], Any]:
    """The same equations, with as few passes over the image as ours."""
    import cv2

    local = partial(cv2.GaussianBlur, ksize=(17, 17), sigmaX=4, borderType=cv2.BORDER_CONSTANT)
    slope = partial(cv2.Sobel, ddepth=-1, ksize=1, borderType=cv2.BORDER_REPLICATE)

    def fit_means(inside: Any, field: Any) -> tuple[Any, Any, Any, Any]:
        linear, square = local(field), local(field * field)
        top, bottom = linear * image, square
        inner = np.vdot(top, inside), np.vdot(bottom, inside)
        outer = (top.sum() - inner[0]) / (bottom.sum() - inner[1])
        return inner[0] / inner[1], outer, top, square

    def fit_field(inside: Any, a: Any, b: Any) -> Any:
        return local(image * (b + (a - b) * inside)) / local(b * b + (a * a - b * b) * inside)

    def work() -> Any:
        level = start.copy()
        a, b, _, _ = fit_means((level > 0).astype(np.float32), np.ones_like(image))
        inside = 0.5 + np.arctan(level) / np.pi
        field = fit_field(inside, a, b)
        for _ in range(ITERATIONS):
            a, b, top, square = fit_means(inside, field)
            y, x = slope(level, dx=0, dy=1), slope(level, dx=1, dy=0)
            norm = cv2.magnitude(y, x) + 1e-5
            curvature = (slope(y / norm, dx=0, dy=1) + slope(x / norm, dx=1, dy=0)) / 2
            force = (255**2 * (a - b)) * (2 * top - (a + b) * square) + 65.025 * curvature
            laplacian = cv2.Laplacian(level, -1, borderType=cv2.BORDER_REPLICATE)
            level += 0.1 * (force / (np.pi * (1 + level * level)) + laplacian - curvature)
            inside = 0.5 + np.arctan(level) / np.pi
            field = fit_field(inside, a, b)
        return level > 0

    return work


def stretched_inputs() -> tuple[np.ndarray, np.ndarray]:
    """scikit-image stretches its image to [0, 1]. Neither side can move a flat level."""
    image, start = inputs()
    ripples = np.random.default_rng(0).uniform(0.1, 0.5, start.shape).astype(np.float32)
    return (image - image.min()) / np.ptp(image), start * ripples


def check(our_mask: np.ndarray, theirs: np.ndarray) -> None:
    np.testing.assert_array_less(np.mean(our_mask != theirs), 0.005)


PLAIN = Benchmark(
    partial(ours, "chan_vese"),
    {"scikit-image": scikit_image},
    {},
    np.asarray,
    check,
    stretched_inputs,
)
BIASED = Benchmark(
    partial(ours, "chan_vese_with_bias"),
    {"NumPy with OpenCV": opencv},
    {},
    np.asarray,
    check,
    inputs,
)
