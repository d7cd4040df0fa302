"""Pure JAX operators that know no modality.

Images are float32 arrays of shape (rows, columns). An operator takes one sample, or one set where
it fits or compares sets; `jax.vmap` or `jax.lax.map` makes the batch. Options are keyword-only and
static under `jax.jit`.
"""

from bioml.ops.correlation import elastic_match
from bioml.ops.denoise import bm3d, estimate_noise
from bioml.ops.depthwise import depthwise_conv3d
from bioml.ops.filters import difference_of_gaussians, gaussian_blur
from bioml.ops.frangi import frangi
from bioml.ops.gabor import gabor_magnitudes
from bioml.ops.gram import euclidean_distances
from bioml.ops.lighting import equalize_contrast, tan_triggs
from bioml.ops.lle import LLE, fit_lle, lle_embed
from bioml.ops.orientation import line_responses, orientation_code
from bioml.ops.paths import cheapest_path
from bioml.ops.subspace import Subspace, fit_lda, fit_pca, project
from bioml.ops.warp import rotate

__all__ = [
    "LLE",
    "Subspace",
    "bm3d",
    "cheapest_path",
    "depthwise_conv3d",
    "difference_of_gaussians",
    "elastic_match",
    "equalize_contrast",
    "estimate_noise",
    "euclidean_distances",
    "fit_lda",
    "fit_lle",
    "fit_pca",
    "frangi",
    "gabor_magnitudes",
    "gaussian_blur",
    "line_responses",
    "lle_embed",
    "orientation_code",
    "project",
    "rotate",
    "tan_triggs",
]
