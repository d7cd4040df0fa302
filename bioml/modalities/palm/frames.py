"""Find the picture inside a frame, a border or the bars that pad it."""

import numpy as np
from jaxtyping import Float

_FLAT = 0.03  # grey levels within which a border's pixels lie, JPEG's ringing aside
_LEAST_STEP = 0.06  # A shaded background changes more slowly.
_SAMPLES = 200  # along a line
_MOST_PIXELS = 0.9  # share of a line
_BLURRED_LINES = 1  # between a border and the picture
_LEAST_SIDE = 32

Window = tuple[slice, slice]


def picture_window(image: Float[np.ndarray, "h w"]) -> Window:
    """The rows and columns inside any frames. A plain background is no frame."""
    rows, columns = (slice(0, side) for side in image.shape)
    while True:
        inner_rows = _between_bars(image[:, columns], rows)
        inner_columns = _between_bars(image[inner_rows].T, columns)
        if (inner_rows, inner_columns) == (rows, columns):
            return rows, columns
        rows, columns = inner_rows, inner_columns


def _between_bars(image: np.ndarray, rows: slice) -> slice:
    """A bar on one side only may be where a ROI reached past its photo, so it stays."""
    top = _bar_height(image[rows])
    bottom = top and _bar_height(image[rows][::-1])
    if not bottom or rows.stop - rows.start - top - bottom < _LEAST_SIDE:
        return rows
    return slice(rows.start + top, rows.stop - bottom)


def _bar_height(image: np.ndarray) -> int:
    """A bar is flat, and ends in a sharp, straight edge, which a hand's outline does not."""
    shade = image[0, image.shape[1] // 2]
    if np.mean(abs(image[0] - shade) < _FLAT) < _MOST_PIXELS:
        return 0
    differences = abs(image[:, :: 1 + image.shape[1] // _SAMPLES] - shade)
    height = int(np.argmax(np.mean(differences >= _FLAT, axis=1) > 1 - _MOST_PIXELS))
    edge = differences[min(height + _BLURRED_LINES, len(image) - 1)] > _LEAST_STEP
    if not height or not edge.any():
        return 0
    (places,) = np.nonzero(edge)  # The bars at the sides may not have been cut off yet.
    is_straight = len(places) > _MOST_PIXELS * max(int(np.ptp(places)), len(edge) / 3)
    return height if is_straight else 0
