"""Each operator against an independent reference: alone, under jit and under vmap."""

from functools import partial
from itertools import product

import jax
import numpy as np
import pytest
from scipy import ndimage, special
from skimage import data
from skimage.filters import gabor_kernel
from skimage.restoration import denoise_nl_means

from bioml import ops
from bioml.runtime.compiling import tuned_jit


def band(image, inner=1.0, outer=2.0):
    return ndimage.gaussian_filter(image, inner) - ndimage.gaussian_filter(image, outer)


def equalized(image, alpha=0.1, tau=10.0):
    image = image / np.mean(np.abs(image) ** alpha) ** (1 / alpha)
    image = image / np.mean(np.minimum(tau, np.abs(image)) ** alpha) ** (1 / alpha)
    return tau * np.tanh(image / tau)


def periodic_convolution(image, kernel):
    folded = np.zeros(image.shape, kernel.dtype)
    y, x = (np.arange(n) - n // 2 for n in kernel.shape)
    np.add.at(folded, np.ix_(y % image.shape[0], x % image.shape[1]), kernel)
    return np.fft.ifft2(np.fft.fft2(image) * np.fft.fft2(folded))


def gabor(image, scales=5, orientations=4, sigma=1.8 * np.pi, k_max=np.pi / 2, stride=1):
    result = np.empty((scales, orientations, *image.shape))
    for scale, orientation in np.ndindex(scales, orientations):
        k, angle = k_max / 2 ** (scale / 2), np.pi * orientation / orientations
        kernel = partial(gabor_kernel, theta=angle, sigma_x=sigma / k, sigma_y=sigma / k, n_stds=8)
        wavelet = 2 * np.pi * (kernel(k / (2 * np.pi)) - np.exp(-(sigma**2) / 2) * kernel(0))
        result[scale, orientation] = np.abs(periodic_convolution(image - image.mean(), wavelet))
    return result[..., stride // 2 :: stride, stride // 2 :: stride]


def lines(image, across=1.7, along=5.0):
    radius = int(np.ceil(3.2 * along))
    z = np.arange(-radius, radius + 1)[None] + 1j * np.arange(-radius, radius + 1)[:, None]
    responses = []
    for angle in np.radians(range(0, 180, 30)):
        turned = z * np.exp(-1j * angle)
        bell = np.exp(-((turned.real / across) ** 2) / 2 - (turned.imag / along) ** 2 / 2)
        kernel = bell * (turned.real**2 - np.average(turned.real**2, weights=bell))
        responses.append(ndimage.convolve(image, kernel / np.linalg.norm(kernel)))
    return np.array(responses)


def rotated(image, degrees):
    return ndimage.rotate(image, degrees, reshape=False, order=1, mode="reflect")


OPERATORS = [
    (ops.gaussian_blur, ndimage.gaussian_filter, {"sigma": 1.3}, 1e-5),
    (ops.difference_of_gaussians, band, {"inner": 0.8, "outer": 3.0}, 1e-5),
    (ops.equalize_contrast, equalized, {"tau": 3.0}, 1e-4),
    (ops.tan_triggs, lambda image: equalized(band(image**0.2)), {}, 1e-3),
    (ops.gabor_magnitudes, gabor, {}, 5e-4),
    (ops.gabor_magnitudes, gabor, {"scales": 2, "orientations": 3, "stride": 3}, 5e-4),
    (ops.gabor_magnitudes, gabor, {"scales": 2, "sigma": 2.0, "k_max": 2.5}, 1e-3),
    (ops.line_responses, lines, {"across": 1.5, "along": 4.0}, 1e-4),
    (ops.rotate, rotated, {"degrees": 12.0}, 1e-4),
]


@pytest.mark.parametrize(("operator", "reference", "options", "tolerance"), OPERATORS)
def test_matches_its_reference(operator, reference, options, tolerance, rng):
    images = rng.uniform(0.1, 1, (2, 45, 64)).astype(np.float32)
    expected = np.stack([reference(image.astype(float), **options) for image in images])
    check = partial(np.testing.assert_allclose, atol=tolerance * np.abs(expected).max())
    run = partial(operator, **options)
    check(run(images[0]), expected[0])
    check(jax.jit(run)(images[1]), expected[1])
    check(tuned_jit(jax.vmap(run))(images), expected)


@pytest.mark.parametrize("operator", [ops.tan_triggs, partial(ops.gabor_magnitudes, scales=1)])
@pytest.mark.parametrize("level", [0.0, 0.5])
def test_a_flat_image_gives_nothing_and_a_finite_gradient(operator, level):
    flat = np.full((32, 32), level, np.float32)
    assert np.abs(jax.jit(operator)(flat)).max() < 1e-5
    assert np.isfinite(jax.jit(jax.grad(lambda image: operator(image).sum()))(flat)).all()


@pytest.mark.parametrize("gain", [0.05, 255.0])
def test_gain_has_no_effect(gain, rng):
    image = rng.uniform(0.1, 1, (64, 64)).astype(np.float32)
    np.testing.assert_allclose(ops.tan_triggs(gain * image), ops.tan_triggs(image), atol=0.02)
    code = jax.jit(ops.orientation_code)
    assert np.mean(code(gain * image) == code(image)) > 0.99


def test_orientation_code_follows_its_formula(rng):
    images = rng.uniform(0.1, 1, (2, 48, 64)).astype(np.float32)
    for image, code in zip(images, jax.jit(jax.vmap(ops.orientation_code))(images), strict=True):
        responses = lines(np.log(image + 0.02 * image.mean()))
        shares = special.softmax(1.5 * responses / responses.std(axis=0), axis=0)
        expected = np.full((12, 16), 16)
        for bit, (n, part) in enumerate([(2, np.real), (2, np.imag), (4, np.real), (4, np.imag)]):
            moment = np.tensordot(part(np.exp(1j * n * np.radians(range(0, 180, 30)))), shares, 1)
            pooled = ndimage.gaussian_filter(moment, 1.68)[2::4, 2::4]
            expected += (pooled > ndimage.gaussian_filter(pooled, 2) / 2) << bit
        assert np.mean(code == expected) > 0.99


def test_bm3d_beats_non_local_means_and_finds_the_noise(rng):
    clean = np.stack([data.camera()[100:190, 200:301], data.brick()[:90, :101]]) / 255
    noisy = rng.normal(clean, 0.1).astype(np.float32)
    np.testing.assert_allclose(jax.vmap(ops.estimate_noise)(noisy), 0.1, rtol=0.1)
    for truth, image, ours in zip(clean, noisy, jax.jit(jax.vmap(ops.bm3d))(noisy), strict=True):
        peer = denoise_nl_means(image, h=0.06, sigma=0.1, patch_size=5)
        assert np.mean((ours - truth) ** 2) < 0.85 * np.mean((peer - truth) ** 2)


def test_bm3d_leaves_a_noiseless_image_alone(rng):
    denoise = jax.jit(ops.bm3d)
    for image in (rng.random((5, 23), np.float32), np.zeros((5, 23), np.float32)):
        np.testing.assert_allclose(denoise(image, 0.0), image, atol=1e-4)


def test_cheapest_path_matches_an_exhaustive_search(rng):
    costs = rng.random((4, 5, 6), np.float32)
    paths = [p for p in product(range(5), repeat=6) if np.abs(np.diff(p)).max() <= 2]
    found = jax.jit(jax.vmap(partial(ops.cheapest_path, steepest=2, bending=0.1)))(costs)
    for cost, path in zip(costs, found, strict=True):
        totals = cost[paths, range(6)].sum(axis=1) + 0.1 * np.abs(np.diff(paths)).sum(axis=1)
        assert tuple(path) == paths[totals.argmin()]


def test_frangi_follows_its_formula(rng):
    volumes = rng.standard_normal((2, 14, 15, 16), np.float32)
    found = jax.jit(jax.vmap(partial(ops.frangi, sigmas=[1.5], contrast=0.05)))(volumes)
    for volume, ours in zip(volumes, found, strict=True):
        hessian = [np.gradient(g) for g in np.gradient(2.25 * ndimage.gaussian_filter(volume, 1.5))]
        values = np.linalg.eigvalsh(np.transpose(hessian, (2, 3, 4, 0, 1)), "U")
        l1, l2, l3 = np.moveaxis(np.take_along_axis(values, abs(values).argsort(), -1), -1, 0)
        shape = (1 - np.exp(-2 * (l2 / l3) ** 2)) * np.exp(-2 * l1**2 / abs(l2 * l3))
        expected = shape * (1 - np.exp(-200 * (values**2).sum(-1))) * (l2 < 0) * (l3 < 0)
        assert np.mean(abs(ours - expected) < 2e-3) > 0.999


def test_depthwise_convolution_and_its_gradients_match_xla(rng):
    volumes, weights = rng.standard_normal((2, 2, 5, 6, 7, 3), np.float32)
    kernel = rng.standard_normal((3, 3, 3, 3), np.float32)

    def grouped(volumes, kernel):
        layout = "NHWDC", "HWDIO", "NHWDC"
        return jax.lax.conv_general_dilated(
            volumes,
            kernel[..., None, :],
            (1, 1, 1),
            "SAME",
            None,
            None,
            layout,
            3,
            precision="highest",
        )

    def with_gradients(convolve):
        result, backward = jax.vjp(convolve, volumes, kernel)
        return result, *backward(weights)

    ours = jax.jit(lambda: with_gradients(jax.vmap(ops.depthwise_conv3d, (0, None))))()
    for got, expected in zip(ours, with_gradients(grouped), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4)


def test_clipped_areas_are_not_valid(rng):
    image = rng.uniform(0.1, 1, (128, 128)).astype(np.float32)
    image[:, 64:] = 1
    code = np.asarray(ops.orientation_code(image))
    assert (code[:, :16] >= 16).all()
    assert (code[:, 21:] == 0).all()


def test_rotate_takes_a_traced_angle(rng):
    image = ndimage.gaussian_filter(rng.random((24, 31)), 2)
    angles = np.array([-170.0, 0.0, 12.5, 90.0])
    turned = jax.jit(jax.vmap(lambda degrees: ops.rotate(image, degrees=degrees)))(angles)
    np.testing.assert_allclose(turned, [rotated(image, angle) for angle in angles], atol=1e-5)
    slope = jax.jit(jax.grad(lambda degrees: ops.rotate(image, degrees=degrees)[3, 9]))(12.5)
    difference = rotated(image, 12.501) - rotated(image, 12.499)
    assert slope == pytest.approx(difference[3, 9] / 0.002, rel=1e-2)
