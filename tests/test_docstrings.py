"""Every public name says what it takes, with an example that runs."""

import doctest
import inspect
from pathlib import Path

import jax
import numpy as np
import pytest

import bioml
from bioml.models.descriptors import DescriptorNet

# Methods that other modules of the package call, and that the docs do not offer.
INTERNAL = {"Evaluation.publish", "Model.require_data", "Model.recipe", "Model.comparison"}
INTERNAL |= {"Model.guarded_extractor", "Model.example_template"}


def public():
    for name in sorted(set(bioml.__all__) - {"ops"}):
        item = getattr(bioml, name)
        yield name, item
        if item in (bioml.Model, bioml.Gallery, bioml.Evaluation):
            for member, value in vars(item).items():
                value = getattr(value, "fget", getattr(value, "func", value))
                if inspect.isfunction(value) and member[0] != "_":
                    yield f"{name}.{member}", value
    yield "DescriptorNet", DescriptorNet


PUBLIC = {name: item for name, item in public() if name not in INTERNAL}


@pytest.fixture(scope="module")
def names():
    config = bioml.load_config("palm/best", {"synthetic.subjects": 8, "synthetic.images": 4})
    samples = bioml.load_samples(config)
    return {
        "config": config,
        "model": bioml.fit(config, samples),
        "images": [sample.pixels() for sample in samples],
        "subjects": [sample.subject for sample in samples],
    }


@pytest.mark.parametrize("name", PUBLIC)
def test_its_arguments_are_described_and_its_example_runs(name, names, tmp_path):
    item = PUBLIC[name]
    if inspect.isfunction(item):
        arguments = set(inspect.signature(item).parameters) - {"self"}
        assert all(f"{argument}: " in item.__doc__ for argument in arguments)
    gallery = bioml.Gallery(names["model"])
    gallery.enroll("007", names["images"][:2])
    scope = names | {"bioml": bioml, "np": np, "jax": jax, "jnp": jax.numpy, "gallery": gallery}
    scope |= {"folder": tmp_path, "DescriptorNet": DescriptorNet}
    example = doctest.DocTestParser().get_doctest(item.__doc__, scope, name, None, None)
    failed, tried = doctest.DocTestRunner().run(example)
    assert tried > failed == 0


def test_editors_see_the_types():
    assert Path(bioml.__file__).with_name("py.typed").exists()
