import bioml


def test_the_shipped_matcher_is_palm_best():
    assert bioml.load("builtin:palm").config == bioml.load_config("palm/best")
