"""Updates and requests yield the histories of a full fit, regardless of their order or overlap."""

import pickle
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from generated import (
    LEARNED_RANKING_MODELS,
    generate_plays_and_tags,
    generate_repeat_interactions,
    get_fast_params,
)

import tagrec_cli
from tagrec_cli import Data, InputError, TagrecError, TagrecWarning
from tagrec_cli.data.deduplication import compute_input_hashes, find_known_keys
from tagrec_cli.data.queries import Queries
from tagrec_cli.serving.request import Request, resolve_request

START_TIME = 1_600_000_000
SECONDS_PER_DAY = 86400
LOG_COLUMNS = ["user", "item", "value", "time"]


def create_log(*rows):
    """Return an interaction log from tuples with the first three or all four `LOG_COLUMNS`."""
    return pd.DataFrame(rows, columns=LOG_COLUMNS[: len(rows[0])])


def get_pair_values(recommender, matrix_name="seen"):
    """Return the nonzeros of a catalog matrix by user id and item id."""
    catalog = recommender.model.catalog
    entries = getattr(catalog, matrix_name).tocoo()
    pairs = zip(catalog.users[entries.row], catalog.items[entries.col], strict=True)
    return dict(zip(pairs, entries.data, strict=True))


def get_scores(recommender, **options):
    recommendations = recommender.recommend(n=1000, **options)
    return recommendations.set_index(["user", "item"])["score"].sort_index()


def get_candidates(recommender, user, **options):
    items, _ = recommender.top(user, 99, **options)
    return set(items)


@pytest.mark.parametrize("values", ["amounts", "ratings", None])
@pytest.mark.parametrize("min_value", [None, 4])
@pytest.mark.parametrize("allow_seen", [False, True])
def test_overlapping_updates_in_any_order_equal_one_fit(values, min_value, allow_seen, tmp_path):
    # The rows are not sorted by time, and the name "x" implies neither amounts nor ratings.
    interactions = generate_repeat_interactions().rename(columns={"value": "x"})
    interactions["x"] -= 2 * (values == "amounts")
    options = {
        "filter": {"values": values, "min_value": min_value},
        "allow_seen": allow_seen,
        "columns": {"value": "x"},
        "context": ["mood"],
    }
    updated = tagrec_cli.fit("user_pop", Data(interactions[:200], **options))
    for chunk in (interactions[100:500], interactions[400:], interactions[400:]):
        updated.update(chunk).save(tmp_path / "model.npz")
        updated = tagrec_cli.load(tmp_path / "model.npz")
    expected = tagrec_cli.fit("user_pop", Data(interactions, **options))
    assert get_pair_values(updated) == get_pair_values(expected)
    assert get_pair_values(updated, "non_positives") == get_pair_values(expected, "non_positives")
    context = {"mood": "sad"}
    pd.testing.assert_series_equal(
        get_scores(updated, context=context), get_scores(expected, context=context)
    )


def test_older_rating_does_not_replace_a_newer_one():
    interactions = create_log(("ann", "film", 5, "2015-01-01"), ("bob", "other", 5, "2015-01-01"))
    model = tagrec_cli.fit("pop", Data(interactions, filter={"min_value": 4, "values": "ratings"}))
    older_rating = create_log(("ann", "film", 1, "2001-01-01"))
    newer_rating = create_log(("ann", "film", 1, "2016-01-01"))
    assert get_pair_values(model.update(older_rating))["ann", "film"] == 5
    assert ("ann", "film") not in get_pair_values(model.update(newer_rating))


@pytest.mark.parametrize("key", ["sequence", "transitions"])
def test_out_of_order_interactions_are_sorted_into_the_sequence(key):
    def get_sequences(model):
        sequences = model.recency.latest_interactions
        items = pd.Series(model.catalog.items[sequences.items])
        users = model.catalog.users[sequences.get_users()]
        return items.groupby(users).agg(list).to_dict()

    interactions = generate_repeat_interactions().drop(columns="mood")
    options = {"filter": {"values": "ratings"}}
    initial = tagrec_cli.fit(key, Data(interactions[:700], **options), history=100)
    updated = initial.update(interactions[700:])
    expected = tagrec_cli.fit(key, Data(interactions, **options), history=100)
    assert get_sequences(updated.model) == get_sequences(expected.model)


@pytest.mark.parametrize("key", ["recent_pop", "sequence", "blend"])
def test_old_interactions_do_not_make_an_item_trend(key):
    rng = np.random.default_rng(0)
    days = np.repeat(np.arange(20), 200)
    users = rng.integers(300, size=len(days))
    items = 3 * days + rng.integers(6, size=len(days))
    timestamps = START_TIME + SECONDS_PER_DAY * days
    model = tagrec_cli.fit(key, pd.DataFrame({"user": users, "item": items, "time": timestamps}))

    def get_top_items_after_burst(timestamp):
        burst = pd.DataFrame({"user": range(300, 600), "item": "burst", "time": timestamp})
        top_items, _ = model.update(burst).top("unknown", 1, fallback=True)
        return top_items

    assert get_top_items_after_burst(START_TIME) != ["burst"]
    assert get_top_items_after_burst(START_TIME + SECONDS_PER_DAY * 20) == ["burst"]


def test_trend_feature_counts_an_out_of_order_interaction_in_its_period():
    plays, _ = generate_plays_and_tags()
    model = tagrec_cli.fit("blend", plays[:40], members=[{"model": "pop"}])
    interactions = create_log(
        ("late", "late item", 1, START_TIME - 1), ("new", "new item", 1, START_TIME + 10**8)
    )
    updated = model.update(interactions)
    (trend,) = [feature for feature in updated.model.features if feature.name == "time"]
    assert trend.last_periods[-2:].tolist() == [0, len(trend.decayed_counts) - 1]
    np.testing.assert_allclose(trend.decayed_counts[[0, -1], -2:], [[1, 0], [0, 1]], atol=1e-5)


@pytest.mark.parametrize("key", LEARNED_RANKING_MODELS)
@pytest.mark.parametrize("has_timestamps", [True, False])
def test_update_is_idempotent(key, has_timestamps):
    plays, tags = generate_plays_and_tags()
    if has_timestamps:
        tags = tags.assign(time=START_TIME + np.arange(len(tags)))
    else:
        plays = plays.drop(columns="time")
    model = tagrec_cli.fit(key, Data(plays[:650], tags[:700]), **get_fast_params(key))
    updated = model.update(plays[650:], tags[700:])
    with pytest.warns(TagrecWarning) as recorded_warnings:
        retried = updated.update(plays[650:][::-1], tags[700:]).update(plays[:650], tags[:700])
    assert {str(warning.message).partition(",")[0] for warning in recorded_warnings} >= {
        "Skipped 70 of 70 interactions",
        "Skipped 100 of 100 tag rows",
        "Skipped 650 of 650 interactions",
        "Skipped 700 of 700 tag rows",
    }
    pd.testing.assert_series_equal(get_scores(retried), get_scores(updated), check_exact=True)


def test_identical_interactions_in_one_file_all_count():
    purchase = ("ann", "milk", 1, "2024-03-01")
    model = tagrec_cli.fit("pop", Data(create_log(purchase), filter={"values": "amounts"}))
    updated = model.update(create_log(purchase, purchase, purchase))
    assert get_pair_values(updated) == {("ann", "milk"): 3}
    is_known = find_known_keys(np.array([7, 5, 7, 7, 9]), np.array([7, 7, 9, 9]))
    assert is_known.tolist() == [1, 0, 1, 0, 1]


def test_files_without_timestamps_are_distinguished_by_their_context():
    interactions = pd.DataFrame({"user": "ann", "item": "tea", "daypart": ["morning", "evening"]})
    model = tagrec_cli.fit("pop", Data(interactions, context=["daypart"]))
    updated = model.update(interactions[:1]).update(interactions[1:]).update(interactions[:1])
    assert get_pair_values(updated) == {("ann", "tea"): 4}


def test_stored_input_hashes_are_stable():
    table = pd.DataFrame(
        {"item": pd.Categorical(["a", "b"]), "tag": pd.Categorical(["x", "y"]), "time": [1, np.nan]}
    )
    assert compute_input_hashes(table).tolist() == [10988711243402784471, 5330575426643065919]


def test_amounts_below_the_threshold_accumulate_without_timestamps():
    options = {"filter": {"values": "amounts", "min_value": 3}}
    model = tagrec_cli.fit("pop", Data(create_log(("ann", "a", 2), ("ann", "b", 5)), **options))
    assert get_pair_values(model.update(create_log(("ann", "a", 1))))["ann", "a"] == 3


@pytest.mark.parametrize("values", ["amounts", "ratings", None, "no column"])
@pytest.mark.parametrize("allow_seen", [False, True])
@pytest.mark.parametrize("has_timestamps", [True, False])
def test_request_has_the_history_of_an_update_with_the_same_interactions(
    values, allow_seen, has_timestamps
):
    has_values = values != "no column"
    interactions = (
        generate_repeat_interactions().drop(columns="mood").rename(columns={"value": "x"})
    )
    if not has_timestamps:
        interactions = interactions.drop(columns="time")
    if has_values:
        options = {"filter": {"values": values, "min_value": 3}, "columns": {"value": "x"}}
    else:
        interactions = interactions.drop(columns="x")
        options = {}
    model = tagrec_cli.fit("user_pop", Data(interactions, allow_seen=allow_seen, **options), mix=0)
    catalog = model.model.catalog
    rng = np.random.default_rng(0)
    for user in ["u0", "u1", "u2", "unknown"]:
        items = rng.choice(catalog.items, 15, replace=False).tolist()
        value_by_item = {item: rng.integers(-1, 6) if has_values else None for item in items}
        actual = resolve_request(Request([user], value_by_item, fallback=True), catalog).queries

        new_rows = pd.DataFrame({"user": user, "item": items, "x": list(value_by_item.values())})
        updated = model.update(new_rows)
        updated_catalog = updated.model.catalog
        user_index = updated_catalog.user_index.index_by_id[user]
        expected = Queries.from_users(updated_catalog, [user_index])

        np.testing.assert_array_equal(actual.seen.toarray(), expected.seen.toarray())
        exclusions, rows = expected.get_exclusions()
        np.testing.assert_array_equal(
            actual.histories.excluded.toarray() != 0, exclusions[rows].toarray() != 0
        )
        request_items = value_by_item if has_values else items
        candidates = get_candidates(model, user, items=request_items, fallback=True)
        assert candidates == get_candidates(updated, user)


def test_requested_amount_is_added_to_the_earlier_amounts():
    interactions = create_log(
        ("ann", "favorite", 63), ("ann", "other", 4), ("bob", "favorite", 9), ("bob", "third", 9)
    )
    data = Data(interactions, allow_seen=True, filter={"values": "amounts", "min_value": 3})
    model = tagrec_cli.fit("user_pop", data, mix=0)
    items, scores = model.top("ann", 2, items={"favorite": 1})
    assert items == ["favorite", "other"]
    assert (items, scores) == model.update(create_log(("ann", "favorite", 1))).top("ann", 2)


@pytest.mark.parametrize("has_timestamps", [True, False])
@pytest.mark.parametrize("without", [(), "time"])
def test_dropped_user_or_item_is_restored_with_its_interactions(has_timestamps, without, tmp_path):
    plays, _ = generate_plays_and_tags()
    dropped_interactions = create_log(
        ("inactive", "i0", 3, START_TIME),
        ("inactive", "i1", 3, START_TIME),
        ("u0", "rare", 3, START_TIME),
    )
    new_interactions = create_log(
        ("inactive", "i2", 3, START_TIME + 10**8), ("u1", "rare", 3, START_TIME + 10**8)
    )
    columns = LOG_COLUMNS if has_timestamps else LOG_COLUMNS[:3]
    interactions = pd.concat([plays, dropped_interactions])[columns]
    data = Data(interactions, filter={"min_user": 3, "min_item": 2})
    tagrec_cli.fit("itemknn", data, without=without).save(tmp_path / "model.npz")
    model = tagrec_cli.load(tmp_path / "model.npz")

    unseen_items = set(plays["item"]) - {"i0", "i1"}
    recommendations = model.recommend(["u3", "inactive"], n=99, fallback=True)
    assert set(recommendations.query("user == 'inactive'")["item"]) == unseen_items
    assert get_candidates(model, "inactive", items=["i2"], fallback=True) == unseen_items - {"i2"}
    updated = model.update(new_interactions[columns])
    assert get_candidates(updated, "inactive") == unseen_items - {"i2"} | {"rare"}
    assert "rare" not in get_candidates(updated, "u0")


def test_update_with_the_training_data_does_not_restore_dropped_items():
    plays, _ = generate_plays_and_tags()
    items = pd.DataFrame({"item": [*plays["item"].unique(), "unsold"]})
    model = tagrec_cli.fit("pop", Data(plays, items=items, filter={"min_item": 12}))
    assert len(model.model.catalog.items) < plays["item"].nunique()
    updated = model.update(plays, items=pd.concat([items, pd.DataFrame({"item": ["launched"]})]))
    assert get_pair_values(updated) == get_pair_values(model)
    assert updated.model.catalog.items.tolist() == [*model.model.catalog.items, "launched"]


def test_duplicate_interactions_are_recognized_without_their_context():
    model = tagrec_cli.fit("pop", Data(generate_repeat_interactions(), context=["mood"]))
    assert get_pair_values(
        model.update(generate_repeat_interactions().drop(columns="mood"))
    ) == get_pair_values(model)


def test_repeat_consumption_does_not_require_a_full_fit():
    plays, _ = generate_plays_and_tags()
    model = tagrec_cli.fit("pop", Data(plays, allow_seen=True))
    for day in range(1, 4):
        model = model.update(plays.assign(time=START_TIME + 10**7 + SECONDS_PER_DAY * day))
    assert not model.needs_full_fit


@pytest.mark.parametrize("key", LEARNED_RANKING_MODELS)
def test_update_may_have_no_positives_but_must_not_remove_all(key):
    plays, tags = generate_plays_and_tags()
    data = Data(plays, tags, filter={"values": "ratings", "min_value": 2})
    model = tagrec_cli.fit(key, data, **get_fast_params(key))
    low_ratings = plays.assign(value=1, time=START_TIME + 10**8)
    scores = get_scores(model.update(low_ratings[:600]))
    assert np.isfinite(scores).all()
    assert scores.index.get_level_values("user").nunique() == 80
    message = r"no interaction would be above 0 and at least data.filter.min_value \(2\)"
    with pytest.raises(InputError, match=message):
        model.update(low_ratings)


def test_concurrent_commands_lose_no_interactions(spawn, tmp_path):
    tagrec_cli.fit("wrmf", generate_plays_and_tags()[0]).save("model.npz")
    users = [f"new user {index}" for index in range(4)]
    for user in users:
        create_log((user, "i1", 3, START_TIME)).to_csv(f"{user}.csv", index=False)
    processes = [
        spawn("update", "model.npz", f"{user}.csv", "--out", "model.npz") for user in users
    ]
    assert [process.wait(120) for process in processes] == [0] * 4
    assert set(users) <= set(tagrec_cli.load("model.npz").model.catalog.users)


def test_save_does_not_overwrite_a_concurrent_update():
    tagrec_cli.fit("pop", generate_plays_and_tags()[0]).save("model.npz")
    users = [f"new user {index}" for index in range(4)]
    loaded = tagrec_cli.load("model.npz")
    models = [loaded.update(create_log((user, "i1", 3, START_TIME))) for user in users]
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(model.save, "model.npz") for model in models]
        errors = [future.exception() for future in futures]
    assert sorted(isinstance(error, TagrecError) for error in errors) == [False, True, True, True]

    # A model's own earlier write is not a conflict.
    saved_index = errors.index(None)
    models[saved_index].update(create_log(("next", "i1", 3, START_TIME))).save("model.npz")
    saved_users = tagrec_cli.load("model.npz").model.catalog.users
    assert saved_users[-2:].tolist() == [users[saved_index], "next"]


@pytest.mark.parametrize("key", LEARNED_RANKING_MODELS)
def test_recommender_can_be_pickled_after_any_request(key):
    model = tagrec_cli.fit(key, Data(*generate_plays_and_tags()), **get_fast_params(key))
    options = {"items": ["i1", "i5"], "tags": "genre 1", "explain": True}
    expected = model.recommend(**options)
    model.similar("i1")
    restored = pickle.loads(pickle.dumps(model))
    pd.testing.assert_frame_equal(restored.recommend(**options), expected)


def test_requests_with_distinct_unknown_ids_do_not_leak_memory():
    model = tagrec_cli.fit("pop", generate_plays_and_tags()[0])
    fallback_warnings = set()

    def record_warning(message, *_):
        if "no usable data" in str(message):
            fallback_warnings.add(str(message))

    def send_requests(indices):
        for index in indices:
            model.top(f"unknown {index}", fallback=True, exclude=[f"sold out {index}"])

    with warnings.catch_warnings(action="default"):
        warnings.showwarning = record_warning
        send_requests(range(10))
        tracemalloc.start()
        send_requests(range(10, 3000))
        allocated_bytes, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert allocated_bytes < 200_000
    assert len(fallback_warnings) == 1
