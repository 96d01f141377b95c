"""Properties of encoding, k-core filtering, splits and tag weights."""

from collections import Counter
from math import log

import numpy as np
import pandas as pd
import pytest
from generated import generate_dataset, generate_plays_and_tags

from tagrec_cli import Data, InputError
from tagrec_cli.data.catalog import get_catalog
from tagrec_cli.data.filters import apply_core_filter
from tagrec_cli.data.split_spec import SplitSpec
from tagrec_cli.data.splits import make_split
from tagrec_cli.experiment.prepared_data import compute_fingerprint


def get_pairs(data, rows):
    """Return the user id and item id of each of `rows`, which index the ids of `data`."""
    return list(zip(data.users[rows.user], data.items[rows.item], strict=True))


def create_random_interactions(seed, row_count=400):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "user": rng.zipf(1.3, row_count) % 40,
            "item": rng.zipf(1.2, row_count) % 50,
            "value": rng.integers(1, 6, row_count),
            "time": 10**9 + rng.integers(50, size=row_count),
            "mood": rng.choice(["a", "b"], row_count),
        }
    )


def filter_pairs(pairs, min_user, min_item, repeat):
    """Apply the k-core filter in plain Python: to items first, and to convergence if `repeat`."""
    while True:
        previous_count = len(pairs)
        item_counts = Counter(item for _, item in pairs)
        pairs = {(user, item) for user, item in pairs if item_counts[item] >= min_item}
        user_counts = Counter(user for user, _ in pairs)
        pairs = {(user, item) for user, item in pairs if user_counts[user] >= min_user}
        if not repeat or len(pairs) == previous_count:
            return pairs


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("repeat", [False, True])
def test_the_core_filter_matches_a_reference_implementation(seed, repeat):
    rows = create_random_interactions(seed)
    data_filter = {"min_user": 4, "min_item": 3, "repeat": repeat}
    pairs = set(zip(rows["user"].astype(str), rows["item"].astype(str), strict=True))
    expected = filter_pairs(pairs, **data_filter)
    data = apply_core_filter(Data(rows, filter=data_filter).build_dataset("ranking"))
    assert sorted(get_pairs(data, data.get_targets())) == sorted(expected)
    assert set(data.users) == {user for user, _ in expected}
    assert set(data.items) == {item for _, item in expected}


def test_a_filter_that_removes_all_interactions_is_an_error():
    rows = create_random_interactions(0)
    with pytest.raises(InputError, match="removes all"):
        apply_core_filter(Data(rows, filter={"min_user": 500}).build_dataset("ranking"))


def test_two_low_ratings_do_not_add_up_to_a_positive():
    rows = pd.DataFrame({"user": "u", "item": list("aabbccd"), "value": [2, 3, 2, 5, 4, 4, 1]})
    data = Data(rows, filter={"min_value": 4}).build_dataset("ranking")
    assert data.get_targets().item.tolist() == [1, 2]
    assert data.get_targets().value.tolist() == [5, 8]
    assert get_catalog(data).non_positives.indices.tolist() == [0, 3]
    implicit_data = Data(rows.drop(columns="value"), filter={"min_value": 2}).build_dataset(
        "ranking"
    )
    assert implicit_data.get_targets().item.tolist() == [0, 1, 2]


def test_repeats_merge_into_their_sum_and_earliest_timestamp():
    rows = create_random_interactions(1)
    targets = Data(rows).build_dataset("ranking").get_targets()
    groups = rows.astype({"user": str, "item": str}).groupby(["user", "item"])
    assert targets.value.tolist() == groups["value"].sum().tolist()
    assert targets.time.tolist() == groups["time"].min().tolist()


@pytest.mark.parametrize("task", ["ranking", "rating"])
def test_the_fingerprint_is_independent_of_row_order(task):
    def compute_table_fingerprint(rows, tags):
        return compute_fingerprint(Data(rows, tags, context=["mood"]).build_dataset(task))

    rows = create_random_interactions(2)
    tags = create_random_interactions(3).rename(columns={"mood": "tag", "value": "count"})
    expected = compute_table_fingerprint(rows, tags)
    assert compute_table_fingerprint(rows.sample(frac=1, random_state=0), tags[::-1]) == expected
    assert compute_table_fingerprint(rows[1:], tags) != expected


@pytest.mark.parametrize("method", ["random", "kfold", "leave_one_out", "cold_item"])
@pytest.mark.parametrize("seed", range(3))
def test_a_split_is_a_partition_that_withholds_exactly_the_tags_of_its_test_pairs(method, seed):
    data = generate_dataset(seed=seed)
    split = make_split(data, SplitSpec(method=method, seed=seed), 1)
    train_pairs = get_pairs(split, split.train.rows)
    test_pairs = get_pairs(split, split.test)
    assert sorted(train_pairs + test_pairs) == sorted(get_pairs(data, data.rows))
    tagged_pairs = get_pairs(data, data.tag_assignments)
    withheld = Counter(tagged_pairs) - Counter(get_pairs(split.train, split.train.tag_assignments))
    assert withheld
    assert withheld == Counter(pair for pair in tagged_pairs if pair in set(test_pairs))
    if method != "leave_one_out":
        assert len(test_pairs) / len(data.rows) == pytest.approx(0.2, abs=0.05)


def test_kfold_tests_each_pair_once():
    data = generate_dataset()
    spec = SplitSpec(method="kfold", folds=4)
    tests = [make_split(data, spec, index).test for index in range(4)]
    test_pairs = [pair for test in tests for pair in get_pairs(data, test)]
    assert sorted(test_pairs) == sorted(get_pairs(data, data.rows))


def test_random_splits_differ_by_seed_and_by_index():
    data = generate_dataset()
    tests = {
        tuple(make_split(data, SplitSpec(seed=seed), index).test.compute_pair_keys())
        for seed in range(2)
        for index in range(2)
    }
    assert len(tests) == 4


def test_a_temporal_split_holds_out_the_latest_interactions():
    split = make_split(generate_dataset(), SplitSpec(method="temporal"), 0)
    assert split.train.rows.time.max() < split.test.time.min()


def test_leave_one_out_holds_out_each_users_latest_interaction():
    split = make_split(generate_dataset(), SplitSpec(method="leave_one_out"), 0)
    assert split.test.user.tolist() == list(range(80))
    assert (split.train.rows.time < split.test.time[split.train.rows.user]).all()


@pytest.mark.parametrize("entity_type", ["user", "item"])
def test_a_cold_start_split_tests_only_unseen_entities(entity_type):
    split = make_split(generate_dataset(), SplitSpec(method=f"cold_{entity_type}"), 0)
    assert split.count_interactions()[f"test_with_unseen_{entity_type}"] == len(split.test)


@pytest.mark.parametrize("method", ["random", "kfold", "temporal", "leave_one_out"])
def test_no_rated_pair_is_in_both_training_and_test(method):
    data = Data(create_random_interactions(4), context=["mood"]).build_dataset("rating")
    split = make_split(data, SplitSpec(method=method), 0)
    test_pairs = set(get_pairs(split, split.test))
    assert len(split.test) > len(test_pairs)
    assert not test_pairs & set(get_pairs(split, split.train.rows))


def test_tag_weights_match_a_worked_example():
    plays = pd.DataFrame({"user": ["a", "b"], "item": ["x", "y"]})
    assignments = [
        ("a", "x", "Rock"),
        ("a", "y", "rock "),
        ("a", "unknown", "jazz"),
        ("unknown", "x", "jazz"),
        ("b", "y", "rock"),
        ("b", "y", "rare"),
    ]
    tags = pd.DataFrame(assignments, columns=["user", "item", "tag"])
    catalog = get_catalog(Data(plays, tags, filter={"max_tags": 2}).build_dataset("ranking"))
    assert catalog.tags.tolist() == ["jazz", "rock"]
    assert catalog.user_tags.toarray().tolist() == [[1, 2], [0, 1]]
    assert catalog.item_tags.toarray().tolist() == [[1, 1], [0, 2]]
    weights = np.array([1 + log(3 / 2), 1 + log(2)])
    expected = [weights / np.linalg.norm(weights), [0, 1]]
    np.testing.assert_allclose(catalog.user_tag_weights.toarray(), expected, rtol=1e-6)


def test_without_user_tags_a_profile_sums_the_tags_of_the_training_items():
    plays, tags = generate_plays_and_tags()
    data = Data(plays, tags[["item", "tag"]]).build_dataset("ranking")
    catalog = get_catalog(make_split(data, SplitSpec(), 0).train)
    expected = (catalog.seen.toarray() > 0) @ catalog.item_tags.toarray()
    np.testing.assert_array_equal(catalog.user_tags.toarray(), expected)


@pytest.mark.parametrize(
    ("task", "expected_values"), [("ranking", [3, 1]), ("rating", [1, 2, 0, 1])]
)
def test_a_temporal_split_keeps_later_repeats_out_of_training(task, expected_values):
    records = [
        ("a", "x", 1, 1),
        ("a", "x", 2, 2),
        ("a", "x", 4, 9),
        ("a", "y", 0, 1),
        ("a", "y", 8, 9),
        ("b", "x", 1, 3),
        ("b", "y", 1, 5),
    ]
    rows = pd.DataFrame(records, columns=["user", "item", "value", "time"])
    rows["time"] += 1_600_000_000
    spec = SplitSpec(method="temporal", cutoff=1_600_000_004)
    split = make_split(Data(rows).build_dataset(task), spec, 0)
    assert split.train.get_targets().value.tolist() == expected_values
    assert get_pairs(split, split.test) == [("b", "y")]
