import numpy as np
import pytest

from bioml.data.boxes import mask_boxes, overlaps, suppress
from bioml.data.samples import Sample
from bioml.evaluation.detecting import DetectionResults, Photo
from bioml.runtime.config import RunConfig


def test_overlaps_count_pixels(rng):
    boxes, masks = rng.integers(1, 10, (6, 4)), np.zeros((6, 20, 20), bool)
    for mask, (x, y, width, height) in zip(masks, boxes, strict=True):
        mask[y : y + height, x : x + width] = True
    np.testing.assert_array_equal(np.vstack(list(map(mask_boxes, masks))), boxes)
    expected = [[(a & b).sum() / (a | b).sum() for b in masks] for a in masks]
    np.testing.assert_allclose(overlaps(boxes, boxes), expected, atol=1e-6)


def test_suppression_keeps_the_best_of_each_heap():
    found = np.array(
        [[1, 0, 10, 10, 0.5], [50, 0, 10, 10, 0.7], [0, 0, 10, 10, 0.9], [2, 2, 3, 3, 0.8]]
    )
    np.testing.assert_array_equal(suppress(found), found[[2, 1]])
    assert suppress(np.zeros((0, 5))).shape == (0, 5)


def test_average_precision_by_hand():
    """By score: right, a double, too far off, right, right. One ear is in an unreadable file."""
    a, b = [0.0, 0, 10, 10], [50.0, 0, 10, 10]
    rows = [
        ([a, b], [[*a, 0.9], [*a, 0.8], [*b, 0.6]]),
        ([a], [[4, 0, 10, 10, 0.7], [3, 0, 10, 10, 0.2]]),
        ([a], []),
    ]
    photos = [
        Photo(Sample(str(n), np.zeros(1), str(n)), np.array(true), np.reshape(found, (-1, 5)))
        for n, (true, found) in enumerate(rows)
    ]
    metrics = DetectionResults("", [], [], photos, 0.5).metrics(RunConfig(modality="ear"))
    assert [metrics[name] for name in ("ap", "precision", "recall")] == pytest.approx(
        [(1 + 0.6 + 0.6) / 4, 0.5, 0.5]
    )
