"""Connected components of a mask that arrives one plane at a time."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Shaped
from more_itertools import chunked, consume, mark_ends
from scipy import ndimage

Mask = Shaped[np.ndarray, "z x"]  # Its background is 0.

_PLANES_AT_ONCE = 48
LONGEST = 240  # planes; a longer component is cut, which bounds the memory


class Component(NamedTuple):
    """A connected component's centroid and size, in voxels, and the mean of its values."""

    x: float
    y: float
    z: float
    voxels: int
    level: float


def large_components(
    masks: Iterable[Mask], found: list[Component], smallest: int = 1
) -> Iterator[Mask]:
    """Yield the planes without the small components, and add the others to `found`.

    Voxels that touch at a corner connect. A plane is held back until its components have ended.
    """
    first = 0
    undecided: list[Mask] = []
    kept: list[Mask] = []
    for _, is_last, group in mark_ends(chunked(masks, _PLANES_AT_ONCE)):
        window = np.stack(undecided + group)
        decided = np.stack(kept + [np.zeros_like(group[0])] * len(group))
        labels, count = ndimage.label(window, np.ones((3, 3, 3)))
        places = np.flatnonzero(window)
        label = labels.ravel()[places]
        y, z, x = np.unravel_index(places, window.shape)
        sizes = np.bincount(label, minlength=count + 1)
        ended = np.ones(count + 1, bool)
        if not is_last and len(window) < LONGEST:
            ended[labels[-1]] = False
        large = ended & (sizes >= smallest)
        values = window.ravel()[places]
        sums = [np.bincount(label, own, count + 1) for own in (x, y + first, z, values)]
        means = np.stack(sums, axis=1)[large] / sizes[large, None]
        for row, size in zip(means.tolist(), sizes[large].tolist(), strict=True):
            found.append(Component(x=row[0], y=row[1], z=row[2], voxels=size, level=row[3]))
        decided.ravel()[places[large[label]]] = values[large[label]]
        window.ravel()[places[ended[label]]] = False
        done = y[~ended[label]].min(initial=len(window))  # the first plane of an open component
        yield from decided[:done]
        first += done
        undecided = list(window[done:])
        kept = list(decided[done:])


def components(masks: Iterable[Mask]) -> list[Component]:
    found: list[Component] = []
    consume(large_components(masks, found))
    return found


def pore_places(glands: Iterable[Component]) -> np.ndarray:
    """Each centroid's (x, y)."""
    return np.array([(gland.x, gland.y) for gland in glands], float).reshape(-1, 2)
