"""python -m benchmarks.oct_forms [ZJUT-EIFD]: the pores that `builtin:oct` finds in each form.

The scans are unseen phantoms, or else the real scan. Nothing is said of axes, levels or spacing.
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import bioml
from bioml.data.volumes import open_volume
from bioml.evaluation.locating import count_matches
from bioml.modalities.oct.components import components, pore_places
from bioml.modalities.oct.experiments import PORE_RADIUS
from bioml.modalities.oct.phantom import Phantom
from bioml.modalities.oct.resampling import resampled, source_places

Change = Callable[[np.ndarray], np.ndarray]

_GREY_PER_NEPER = 17.5  # of intensity, in a faint phantom
_SEEDS = *range(100, 110), *range(114, 124)
_BARE_SEEDS = range(110, 114)
_SHAPE = 64, 160, 192


def _zoomed(*factors: float) -> Change:
    def change(scan: np.ndarray) -> np.ndarray:
        shape = np.round(np.multiply(scan.shape, factors)).astype(int).tolist()
        planes = resampled(scan, len(scan), shape, nearest=False)
        return np.stack([np.round(plane).astype(np.uint8) for plane in planes])

    return change


def _intensity(scan: np.ndarray) -> np.ndarray:
    return np.exp(scan / np.float32(_GREY_PER_NEPER))


def _noisy(scan: np.ndarray) -> np.ndarray:
    noise = np.random.default_rng(0).normal(20, 6, scan.shape)
    return np.clip(scan + noise, 0, 255).astype(np.uint8)


FORMS: dict[str, Change] = {
    "as it is": np.asarray,
    "raised floor, zero padding": lambda v: np.pad(v + np.uint16(40), ((0, 0), (0, 20), (0, 0))),
    "added noise": _noisy,
    "intensity": _intensity,
    "amplitude with an offset": lambda v: 500 + 100 * np.sqrt(_intensity(v)),
    "depth upwards": lambda v: v[:, ::-1],
    "voxels twice as large": _zoomed(0.5, 0.5, 0.5),
    "voxels half as large": _zoomed(2, 2, 2),
    "voxels 2, 2/3 and 1/2 times as large": _zoomed(0.5, 1.5, 2),
    "epidermis 2.5 times as thick": _zoomed(1, 2.5, 1),
}


def _scans(folder: str | None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each with its true pores."""
    if folder:
        (sample,) = bioml.load_samples(bioml.load_config("oct/best", {"data": folder}))
        assert isinstance(sample.source, Path)
        assert isinstance(sample.mask, Path)
        with open_volume(sample.source) as scan, open_volume(sample.mask) as mask:
            yield np.stack(list(scan.bscans)), pore_places(components(m > 0 for m in mask.bscans))
        return
    for seed in (*_SEEDS, *_BARE_SEEDS):
        phantom = Phantom(seed=seed, shape=_SHAPE, glands=seed in _SEEDS)
        bscans, masks = zip(*phantom.bscans(), strict=True)
        yield np.stack(bscans), pore_places(components(masks))


def main(folder: str | None = None) -> None:
    model = bioml.load("builtin:oct")
    scans = list(_scans(folder))
    print(f"{sum(len(true) for _, true in scans)} pores.")
    print("Form, found, false, false without glands, scans refused:")
    for name, change in FORMS.items():
        found = false = on_bare = refused = 0
        for scan, true in scans:
            changed = change(scan)
            try:
                pores = model.predict(changed).tables["pores"]
            except bioml.AcquisitionError:
                refused += 1
                continue
            sizes = np.array([changed.shape[::-2]]), np.array([scan.shape[::-2]])
            places = source_places(np.c_[pores["x"], pores["y"]], *sizes)
            matched = count_matches(places, true, PORE_RADIUS)
            found += matched
            false += len(places) - matched
            if not len(true):
                on_bare += len(places)
        print(name, found, false, on_bare, refused, sep=", ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
