import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from nas_attn.data.groups import link, numbered
from nas_attn.data.holdout import hold_out, subset
from nas_attn.data.listing import TEST, TRAIN, VAL

quick = settings(derandomize=True, max_examples=60, deadline=None)
FRACTIONS = {VAL: 0.2, TEST: 0.1}


def lots(count, seed=0):
    return np.random.default_rng(seed).random(count)


def split(labels, units, seed=0, fractions=FRACTIONS):
    return hold_out(labels, units, np.full(len(labels), TRAIN), fractions, lots(units.max() + 1, seed))


@quick
@given(st.lists(st.integers(1, 80), min_size=1, max_size=6), st.integers(0, 9))
def test_each_class_is_split_in_proportion_and_reaches_every_split_it_can(sizes, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    splits = split(labels, np.arange(len(labels)), seed)
    for label, size in enumerate(sizes):
        counts = np.bincount(splits[labels == label], minlength=3)
        assert (counts[: min(size, 3)] > 0).all()
        assert np.abs(counts - size * np.array([0.7, 0.2, 0.1])).max() < 1.2


@quick
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 60), st.integers(0, 30)), min_size=1, max_size=60))
def test_neither_groups_nor_duplicates_straddle_and_every_class_is_trained_on(rows):
    labels, copies, groups = (numbered(column) for column in zip(*rows, strict=True))
    splits = split(labels, link(copies, groups))
    for keys in (copies, groups):
        assert len(set(zip(keys, splits, strict=True))) == len(set(keys))
    assert set(labels[splits == TRAIN]) == set(labels)


def test_groups_of_mixed_size_and_class_stay_stratified_and_follow_the_seed():
    rng = np.random.default_rng(0)
    units = np.repeat(np.arange(200), rng.integers(1, 30, 200))
    labels = np.where(rng.random(len(units)) < 0.8, units % 3, 3)
    splits = split(labels, units)
    for label in range(4):
        assert np.allclose(np.bincount(splits[labels == label]) / (labels == label).sum(), [0.7, 0.2, 0.1], atol=0.02)
    assert np.array_equal(splits, split(labels, units))
    assert (splits != split(labels, units, seed=1)).mean() > 0.3


@quick
@given(st.lists(st.integers(0, 3), min_size=1, max_size=150), st.integers(0, 99))
def test_a_new_image_moves_at_most_one_other_at_each_boundary(labels, seed):
    labels, units = np.array([0, 0, 0, *labels]), np.arange(len(labels) + 3)
    assert (split(labels, units, seed)[:-1] != split(labels[:-1], units[:-1], seed)).sum() <= 2


def test_a_new_image_moves_few_of_many_mixed_groups():
    rng, moved = np.random.default_rng(0), []
    for seed in range(30):
        units = np.repeat(np.arange(101), [*rng.integers(1, 20, 100), 1])
        labels = rng.integers(0, 3, len(units))
        moved.append((split(labels, units, seed)[:-1] != split(labels[:-1], units[:-1], seed)).mean())
    assert np.mean(moved) < 0.01


def test_another_validation_fraction_leaves_the_test_split_alone():
    labels, units = np.arange(200) % 3, np.arange(200)
    small, large = (split(labels, units, fractions={VAL: share, TEST: 0.1}) for share in (0.1, 0.3))
    assert np.array_equal(small == TEST, large == TEST) and (large[small == VAL] == VAL).all()


def test_three_groups_make_three_splits():
    assert set(split(np.tile([0, 1], 15), np.repeat([0, 1, 2], 10))) == {TRAIN, VAL, TEST}


def test_a_copy_of_a_test_image_never_becomes_a_validation_image():
    units, given = np.r_[np.arange(40), np.arange(20)], np.repeat([TRAIN, TEST], [40, 20])
    splits = hold_out(np.zeros(60, int), units, given, {VAL: 0.25}, lots(40))
    assert (splits[:20] == TRAIN).all()
    assert (splits == VAL).sum() == 10


@quick
@given(st.lists(st.integers(1, 80), min_size=1, max_size=6), st.integers(6, 200))
def test_subsets_are_stratified_and_nested(sizes, limit):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    chosen, larger = (subset(labels, count, lots(len(labels))) for count in (limit, limit + 5))
    assert len(chosen) == min(limit, len(labels))
    assert set(chosen) <= set(larger)
    counts = np.bincount(labels[chosen], minlength=len(sizes))
    assert counts.min() >= 1
    assert np.abs(counts - np.array(sizes) * len(chosen) / len(labels)).max() <= len(sizes)
