from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from bioml.data.protocols import Protocol, holdout_splits, make_splits
from bioml.data.samples import Sample
from bioml.runtime.errors import InputError

SAMPLES = [
    Sample(f"{person}{hand}{n}", Path(), f"{person}{hand}", person=person)
    for person in "abcdefg"
    for hand in "LR"
    for n in range(6)
]


def names(samples):
    return {sample.name for sample in samples}


@pytest.mark.parametrize("seed", range(3))
def test_random_splits_partition_each_subject(seed):
    splits = make_splits(SAMPLES, Protocol(repeats=4, enroll=2), seed)
    assert len({frozenset(split.enroll) for split in splits}) == 4
    for split in splits:
        assert set(Counter(sample.subject for sample in split.enroll).values()) == {2}
        assert names(split.probe) == names(SAMPLES) - names(split.enroll)
    backwards = make_splits(SAMPLES[::-1], Protocol(repeats=4, enroll=2), seed)
    assert [names(s.enroll) for s in backwards] == [names(s.enroll) for s in splits]


def test_folds_test_each_person_once_and_never_train_on_them():
    folds = make_splits(SAMPLES, Protocol(folds=3), 0)
    assert sorted(s.name for fold in folds for s in fold.enroll + fold.probe) == sorted(
        names(SAMPLES)
    )
    for fold in folds:
        assert {s.person for s in fold.train} == set("abcdefg") - {s.person for s in fold.probe}


def test_the_first_session_enrols():
    samples = [replace(s, session="day 10" if s.name[-1] < "2" else "day 9") for s in SAMPLES]
    (split,) = make_splits(samples, Protocol(), 0)
    assert {sample.session for sample in split.enroll} == {"day 9"}


def test_a_template_stays_on_one_side():
    samples = [replace(s, template=f"{s.subject}{int(s.name[-1]) // 2}") for s in SAMPLES]
    for split in make_splits(samples, Protocol(repeats=3), 0):
        assert not {s.template for s in split.enroll} & {s.template for s in split.probe}


def test_the_split_column_decides_what_trains():
    marks = ["train", "train", "val", "enroll", "probe", "test"]
    samples = [replace(s, split=marks[int(s.name[-1])]) for s in SAMPLES]
    (split,) = make_splits(samples, Protocol(), 0)
    assert {sample.split for sample in split.training} == {"train"}
    assert {sample.split for sample in split.probe} == {"probe", "test"}


def test_dates_of_unknown_order_are_refused():
    def dated(*dates):
        return [replace(s, session=dates[int(s.name[-1]) % 2]) for s in SAMPLES]

    assert (
        "2023-12-28" in make_splits(dated("2024-01-05", "2023-12-28"), Protocol(), 0)[0].description
    )
    for dates in (("05/01/2024", "28/12/2023"), ("5 Jan 2024", "x"), ("May 2024", "April 2025")):
        with pytest.raises(InputError, match="YYYY-MM-DD"):
            make_splits(dated(*dates), Protocol(), 0)
    assert "(marker 1)" in make_splits(dated("marker 2", "marker 1"), Protocol(), 0)[0].description


@pytest.mark.parametrize("folds", [None, 3])
def test_holdout_keeps_a_person_on_one_side(folds):
    splits = holdout_splits(SAMPLES, folds, 0)
    assert len(splits) == (folds or 1)
    for split in splits:
        assert split.probe
        assert {s.person for s in split.train} == set("abcdefg") - {s.person for s in split.probe}
