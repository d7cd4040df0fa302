from functools import cache, partial
from itertools import product

import jax
import numpy as np
import pytest
from scipy import ndimage, special

from bioml import ops
from bioml.runtime.compiling import tuned_jit

code = tuned_jit(jax.vmap(ops.phase_code))
match = tuned_jit(ops.pose_match)


def skins(seed, sigma=1.5):
    noise = np.random.default_rng(seed).normal(size=(8, 200, 200))
    return np.exp(ndimage.gaussian_filter(noise, (0, sigma, sigma))).astype(np.float32)


def posed(images, degrees=0, zoom=1, shift=(0, 0)):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    matrix = np.array([[cos, -sin], [sin, cos]]) / zoom
    offset = 99.5 + np.array(shift) - matrix @ (63.5, 63.5)
    return np.stack(
        [ndimage.affine_transform(a, matrix, offset, (128, 128), order=1) for a in images]
    )


def test_phase_code_follows_its_formula():
    images = posed(skins(0))
    image, planes = images[0], np.asarray(code(images)[0])
    responses = np.asarray(
        ops.line_responses(np.log(image + 0.02 * image.mean()), across=1.7, along=3.5)
    )
    shares = special.softmax(1.5 * responses / responses.std(axis=0), axis=0)
    fine = coarse = 0
    for harmonic, place in [(2, 1), (4, 16)]:
        moment = np.tensordot(np.exp(1j * harmonic * np.radians(range(0, 180, 30))), shares, 1)
        pooled = ndimage.gaussian_filter(moment, 1.7)[1::2, 1::2]
        smooth = ndimage.gaussian_filter(pooled, np.sqrt(3.2**2 - 1.7**2) / 2)
        fine += place * (np.angle(pooled - ndimage.gaussian_filter(pooled, 4)) * 8 // np.pi % 16)
        coarse += place * (np.angle(smooth - ndimage.gaussian_filter(smooth, 6)) * 8 // np.pi % 16)
    expected = [
        fine[::2, ::2],
        fine[::2, 1::2],
        fine[1::2, ::2],
        fine[1::2, 1::2],
        coarse[::2, ::2],
    ]
    assert np.mean(planes == np.maximum(expected, 1)) > 0.99


def signs(plane):
    angles = (np.stack([plane % 16, plane // 16], -1) + 0.5) * np.pi / 8
    return np.sign(np.concatenate([np.cos(angles), np.sin(angles)], -1))


def slow_table(probe, reference):
    """Each cell's agreement when the reference moves by (dy, dx) half cells."""
    fine = np.zeros((64, 64), int)
    for y, x in np.ndindex(2, 2):
        fine[y::2, x::2] = reference[2 * y + x]
    padded = signs(np.pad(fine, 4, mode="edge"))
    cells = signs(probe[0]) * ((probe[0] > 0) & (reference[0] > 0))[..., None]
    moves = product(range(-4, 5), repeat=2)
    return {(y, x): (cells * padded[4 + y :: 2, 4 + x :: 2][:32, :32]).sum(-1) for y, x in moves}


def slow_match(probe, reference, stiffness):
    table = slow_table(probe, reference)

    @cache
    def part(top, left, side, dy, dx):
        if side == 8:
            return table[dy, dx][top : top + 8, left : left + 8].sum()
        half = side // 2
        slips = list(product(range(-half // 8, half // 8 + 1), repeat=2))
        return sum(
            max(
                part(top + y, left + x, half, dy + a, dx + b) - stiffness * (abs(a) + abs(b))
                for a, b in slips
            )
            for y, x in product((0, half), repeat=2)
        )

    def redundancy(one):
        own = slow_table(one, one)
        return sum((cells.sum() / own[0, 0].sum()) ** 2 for cells in own.values())

    agreeing = max(part(0, 0, 32, *move) for move in product((-1, 0, 1), repeat=2))
    bits = 4 * min(np.count_nonzero(probe[0]), np.count_nonzero(reference[0]))
    chance = (redundancy(probe) * redundancy(reference) / 2.8**2) ** 0.3 * np.sqrt(4096 / bits)
    chance *= np.interp(table[0, 0].sum() / agreeing, [0.6, 1], [1, 2])
    odds = agreeing / (bits - agreeing) / chance
    return odds / (1 + odds)


def test_the_elastic_alignment_equals_an_exhaustive_search():
    images = skins(0)
    probes = np.array(code(posed(images, degrees=3))[:2])
    gallery = np.array(code(posed(images))[:3])
    probes[0, :, :5] = gallery[1, :, 9:20, 3:7] = 0
    unposed = partial(ops.pose_match, rotations=(), zooms=(), shift=0, stiffness=3)
    expected = [[slow_match(probe, one, 3) for one in gallery] for probe in probes]
    np.testing.assert_allclose(tuned_jit(unposed)(probes, gallery), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "pose",
    [(17, 1, (0, 0)), (-11, 1.18, (8, -9)), (4, 0.78, (-14, 3)), (0, 1, (0, 25)), (-34, 1, (0, 0))],
)
def test_mates_are_found_in_any_pose_within_reach(pose):
    images = skins(0)
    scores = np.asarray(match(code(posed(images, *pose)), code(posed(images))))
    assert scores.diagonal().min() > 2 * scores[~np.eye(8, dtype=bool)].max()


def test_strangers_score_no_higher_for_being_blurred_or_streaked():
    def level(spoil):
        return np.mean(match(*(code(posed(spoil(skins(seed)))) for seed in (0, 1))))

    sharp = level(lambda images: images)
    assert level(lambda images: ndimage.gaussian_filter(images, (0, 5, 5))) < 1.1 * sharp
    assert level(lambda images: ndimage.uniform_filter1d(images, 31, 2)) < 1.1 * sharp


def test_strangers_get_no_credit_for_a_faint_fixed_pattern():
    pattern = posed(skins(2))[0] ** 0.7
    first, second = (code(posed(skins(seed)) * pattern) for seed in (0, 1))
    assert np.mean(signs(np.asarray(first[:, 0])) * signs(np.asarray(second[:, 0]))) > 0.15
    assert np.max(match(first, second)) < 0.18


def test_marks_are_left_out_of_the_code_and_the_rest_is_kept():
    images = posed(skins(0)) ** 0.1
    assert np.all(code(images))
    marks = np.zeros((128, 128), bool)
    marks[21:23] = marks[:, 41:43] = marks[80:86, 80:86] = True
    valid = np.asarray(code(np.where(marks, 0.3 * images, images))[:, 0]) > 0
    assert not valid[:, marks[1::4, 1::4]].any()
    assert valid[:, ndimage.distance_transform_edt(~marks)[1::4, 1::4] > 12].mean() > 0.97


def test_a_score_depends_on_its_own_pair_alone_and_a_blank_scores_zero():
    codes = np.array(code(posed(skins(0))))
    before = np.asarray(match(codes, codes))
    assert (before.diagonal() == 1).all()
    codes[2:] = 0
    after = np.asarray(match(codes, codes))
    np.testing.assert_array_equal(after[:2, :2], before[:2, :2])
    assert not after[2:].any()
    assert not after[:, 2:].any()
