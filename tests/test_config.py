import pytest

from bioml import load_config
from bioml.api.sweep_plan import read_plan
from bioml.runtime.config import SHIPPED, parse_overrides, to_yaml
from bioml.runtime.errors import InputError


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*/*.yaml")), ids=lambda path: path.stem)
def test_a_shipped_config_says_how_to_run_it_and_survives_storing(path, tmp_path):
    assert f"{path.parent.name}/{path.name}" in path.read_text().splitlines()[1]
    config = load_config(f"{path.parent.name}/{path.stem}")
    (tmp_path / "c.yaml").write_text(to_yaml(config))
    assert load_config(tmp_path / "c.yaml") == config


@pytest.mark.parametrize(
    "path", sorted(SHIPPED.glob("*/sweeps/*.yaml")), ids=lambda path: path.stem
)
def test_a_shipped_sweep_has_distinct_valid_cells(path):
    _, cells, configs = read_plan(path, {})
    assert len(set(configs)) == len(cells)


def test_values_as_people_type_them(tmp_path):
    text = "modality: palm\nprojection.regularization: 1e-3\nlighting:\n  enabled: no\nroi:\n"
    (tmp_path / "c.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    config = load_config(tmp_path / "c.yaml", parse_overrides(["seed=3"]))
    assert (config.projection.regularization, config.lighting.enabled) == (0.001, False)
    assert config.seed == 3
    config = load_config("palm/best", parse_overrides(["code.rotations=[4, 8]"]))
    assert config.code.rotations == (4, 8)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("projection.dimension=3", "did you mean projection.dimensions"),
        ("stride=3", "did you mean gabor.stride"),
        ("gabor.stride=0", "gabor.stride cannot be 0"),
        ("gabor.stride=true", "gabor.stride: it cannot be True"),
        ("roi=circle", "keys such as roi"),
        ("roi.method=square", "'keypoints' or 'circle'"),
        ("lighting.inner=5", "inner must be below outer"),
        ("modality=iris", "set it to palm"),
        ("seed", "key=value"),
        ("seed=[1", "mend the YAML"),
        ("seed=!!python/object/apply:os.getpid []", "mend the YAML"),
    ],
)
def test_a_bad_override_names_the_key(override, message):
    with pytest.raises(InputError, match=message):
        load_config("palm/paper", parse_overrides([override]))


def test_a_key_that_takes_a_word_or_a_number_names_both():
    with pytest.raises(InputError, match=r"glands.threshold cannot be 60.*'otsu'.*less than 1"):
        load_config("oct/best", {"glands.threshold": 60})


def test_an_unknown_config_suggests_a_name():
    with pytest.raises(InputError, match="such as palm/paper"):
        load_config("palm/papers")
