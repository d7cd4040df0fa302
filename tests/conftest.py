import jax
import numpy as np
import pytest
from jaxtyping import install_import_hook
from PIL import Image

# Shapes and types are checked on every call. This must precede any import of these packages.
install_import_hook(
    [
        "bioml.ops",
        "bioml.models",
        "bioml.palm",
        "bioml.vein",
        "bioml.ear",
        "bioml.fingerprint",
        "bioml.oct",
        "bioml.evaluation",
    ],
    "beartype.beartype(conf=beartype.BeartypeConf(is_pep484_tower=True))",
)
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Keeps the commands out of the user's own cache."""
    folder = str(tmp_path_factory.mktemp("compiled"))
    jax.config.update("jax_compilation_cache_dir", folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", folder)
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def hands():
    """Eight synthetic subjects with four images each."""
    from bioml.matching import Synthetic
    from bioml.palm.recipes import synthesize

    return synthesize(Synthetic(subjects=8, images=4), 0)


@pytest.fixture(scope="session")
def hand_folder(hands, tmp_path_factory):
    """The hands as files, with `halves.csv`: images 1 and 2 enrol."""
    folder = tmp_path_factory.mktemp("hands")
    rows = ["path,subject,split"]
    for sample in hands:
        (folder / sample.subject).mkdir(exist_ok=True)
        Image.fromarray(sample.source).save(folder / f"{sample.name}.png")
        split = "enroll" if sample.name[-1] in "12" else "probe"
        rows.append(f"{sample.name}.png,{sample.subject},{split}")
    (folder / "halves.csv").write_text("\n".join(rows))
    return folder
