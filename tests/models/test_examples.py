"""The public networks and losses say what they take, and their examples run."""

import dataclasses
import doctest
import inspect
import re

import pytest

from bioml.models import capsules, classifiers, ear_cnn, unet3d

PUBLIC = [
    (unet3d, "UNet3D"),
    (unet3d, "dice_loss"),
    (capsules, "CapsFingerNet"),
    (capsules, "MatrixCapsules"),
    (capsules, "AttentionCapsules"),
    (capsules, "primary_capsules"),
    (capsules, "triplet_regularizer"),
    (capsules, "draw_triplets"),
    (classifiers, "ResidualNet"),
    (classifiers, "FieldNet"),
    (ear_cnn, "Identifier"),
    (ear_cnn, "WindowClassifier"),
]
every_name = pytest.mark.parametrize(("module", "name"), PUBLIC, ids=[name for _, name in PUBLIC])


def arguments_of(item):
    """A function's parameters; a module's settings or, if it has none, its input."""
    if not inspect.isclass(item):
        return list(inspect.signature(item).parameters)
    fields = [field.name for field in dataclasses.fields(item)]
    settings = [name for name in fields if name not in ("parent", "name")]  # These two are Flax's.
    return settings or list(inspect.signature(item.__call__).parameters)[1:]


@every_name
def test_every_argument_is_described(module, name):
    item = getattr(module, name)
    purpose, _, rest = inspect.cleandoc(item.__doc__).partition("Args:")
    arguments, _, _ = rest.partition("Example:")
    assert purpose.strip()
    assert re.findall(r"^    (\w+): \S", arguments, re.MULTILINE) == arguments_of(item)


@every_name
def test_the_example_runs(module, name):
    _, _, text = getattr(module, name).__doc__.partition("Example:")
    assert f"{name}(" in text
    example = doctest.DocTestParser().get_doctest(text, dict(vars(module)), name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed
