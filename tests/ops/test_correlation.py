from functools import cache, partial
from itertools import product

import jax
import numpy as np
import pytest

from bioml import ops


def slow_match(probe, reference, shift, stiffness):
    signs = [
        2 * (code[..., None].astype(int) >> np.arange(4) & 1) - 1 for code in (probe, reference)
    ]
    padded = np.pad(signs[0] * (probe >= 16)[..., None], ((20, 20), (20, 20), (0, 0)))

    @cache
    def part(top, left, side, dy, dx):
        if side == 8:
            moved = padded[20 + top + dy :, 20 + left + dx :][:8, :8]
            return np.sum(moved * signs[1][top : top + 8, left : left + 8])
        half = side // 2
        return sum(
            max(
                part(top + y, left + x, half, dy + a, dx + b)
                - stiffness * half // 8 * (abs(a) + abs(b))
                for a, b in product((-1, 0, 1), repeat=2)
            )
            for y, x in product((0, half), repeat=2)
        )

    return max(part(0, 0, 32, *move) for move in product(range(-shift, shift + 1), repeat=2)) / 4096


@pytest.mark.parametrize(("shift", "stiffness"), [(3, 4), (0, 0), (1, 30)])
def test_matches_an_exhaustive_search(shift, stiffness, rng):
    probes, gallery = rng.integers(10, 32, (2, 3, 32, 32), np.uint8)
    expected = np.array([[slow_match(p, g, shift, stiffness) for g in gallery] for p in probes])
    match = partial(ops.elastic_match, shift=shift, stiffness=stiffness)
    np.testing.assert_array_equal(jax.jit(match)(probes, gallery), expected)
    one_by_one = jax.vmap(match, (0, None))(probes[:, None], gallery)
    np.testing.assert_array_equal(one_by_one[:, 0], expected)


def test_a_shifted_copy_scores_its_overlap(rng):
    code = rng.integers(16, 32, (1, 32, 32), np.uint8)
    assert ops.elastic_match(code, code)[0, 0] == 1
    assert ops.elastic_match(np.roll(code, (2, -3), (1, 2)), code)[0, 0] == 30 * 29 / 32**2


def test_two_codes_without_valid_cells_do_not_match():
    empty = np.zeros((1, 32, 32), np.uint8)
    assert ops.elastic_match(empty, empty)[0, 0] == 0
