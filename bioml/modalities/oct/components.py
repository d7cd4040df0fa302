"""Connected components of a mask that arrives one plane at a time."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool
from more_itertools import chunked, consume, mark_ends
from scipy import ndimage

Mask = Bool[np.ndarray, "z x"]

_PLANES_AT_ONCE = 48
LONGEST = 240  # planes; a longer component is cut, which bounds the memory


class Component(NamedTuple):
    """A centroid, and a size."""

    x: float
    y: float
    z: float
    voxels: int


def large_components(
    masks: Iterable[Mask], found: list[Component], smallest: int = 1
) -> Iterator[Mask]:
    """Yield the planes without the small components, and add the others to `found`.

    Voxels that touch at a corner connect. A plane is held back until its components have ended.
    """
    first = 0
    undecided: list[Mask] = []
    kept: list[Mask] = []
    for _, last, group in mark_ends(chunked(masks, _PLANES_AT_ONCE)):
        window = np.stack(undecided + group)
        decided = np.stack(kept + [np.zeros_like(group[0])] * len(group))
        labels, count = ndimage.label(window, np.ones((3, 3, 3)))
        places = np.flatnonzero(window)
        label, (y, z, x) = labels.ravel()[places], np.unravel_index(places, window.shape)
        sizes = np.bincount(label, minlength=count + 1)
        ended = np.ones(count + 1, bool)
        if not last and len(window) < LONGEST:
            ended[labels[-1]] = False
        large = ended & (sizes >= smallest)
        centroids = [
            np.bincount(label, axis, count + 1)[large] / sizes[large] for axis in (x, y + first, z)
        ]
        found += map(Component, *(c.tolist() for c in centroids), sizes[large].tolist())
        decided.ravel()[places[large[label]]] = True
        window.ravel()[places[ended[label]]] = False
        done = y[~ended[label]].min(initial=len(window))
        yield from decided[:done]
        first, undecided, kept = first + done, list(window[done:]), list(decided[done:])


def components(masks: Iterable[Mask]) -> list[Component]:
    found: list[Component] = []
    consume(large_components(masks, found))
    return found
