"""Tests of the models and reranker features that use order, context, repeats and attributes."""

import itertools

import numpy as np
import pandas as pd
import pytest
from generated import generate_repeat_interactions

import tagrec_cli
from tagrec_cli import Data
from tagrec_cli.data.catalog import get_catalog
from tagrec_cli.data.queries import Queries
from tagrec_cli.models import MODELS
from tagrec_cli.models.ensemble import blend, training
from tagrec_cli.models.ensemble.interaction_features import ContextRatios
from tagrec_cli.models.ensemble.training_data import build_training_batches
from tagrec_cli.models.ensemble.validation import make_validation_splits
from tagrec_cli.models.ranking import transitions

LEAVE_ONE_OUT = {"method": "leave_one_out"}
SINGLE_SPLIT = {"repeats": 1}


def generate_random_walks(user_count=300, item_count=120, shuffle=False):
    """Return a log in which each user takes ten steps on a ring of items, mostly of length 1."""
    rng = np.random.default_rng(0)
    start_items = rng.integers(item_count, size=(user_count, 1))
    steps = rng.choice([1, 1, 1, 2], (user_count, 10))
    items = (start_items + steps.cumsum(axis=1)) % item_count
    minutes = np.tile(np.arange(10), (user_count, 1))
    if shuffle:
        minutes = rng.permuted(minutes, axis=1)
    users = np.arange(user_count).repeat(10)
    return pd.DataFrame(
        {"user": users, "item": items.ravel(), "time": 1.6e9 + 60 * minutes.ravel()}
    )


def generate_context_log(shuffle=False):
    """Return a log in which the context feature `city` determines the item modulo 6."""
    rng = np.random.default_rng(0)
    cities = rng.integers(6, size=4000)
    users = rng.integers(400, size=4000)
    items = 6 * rng.integers(12, size=4000) + cities
    if shuffle:
        cities = rng.permutation(cities)
    return pd.DataFrame({"user": users, "item": items, "city": [f"city {k}" for k in cities]})


def evaluate_ndcg(models, data, split):
    return tagrec_cli.evaluate(models, data, split=split, metrics=["ndcg@5"])["ndcg@5"]


def test_recency_weights_match_known_values():
    """b and c share a timestamp. With a median gap of 10 s, a gap g is 1 + 2 ln(1 + g/40) steps."""
    timestamps = 1.6e9 + np.array([0, 10, 10, 20, 380])
    rows = pd.DataFrame({"user": "u", "item": list("abcde"), "time": timestamps})
    model = MODELS["sequence"](epochs=1).fit(Data(rows).build_dataset("ranking"))
    short_gap = 1 + 2 * np.log(1.25)
    long_gap = 1 + 2 * np.log(10)
    distances = np.append(long_gap + np.array([2 * short_gap + 1, short_gap + 1, short_gap, 0]), 0)
    expected = 1 / (1 + distances / 1.5)
    expected[1:3] = expected[1:3].mean()
    query = Queries.from_users(model.catalog, np.array([0]))
    actual = model.build_query_features(query)[0].toarray()[0]
    np.testing.assert_allclose(actual, expected / np.linalg.norm(expected), rtol=1e-5)


@pytest.mark.parametrize("is_incremental", [False, True])
def test_transition_weights_match_dense_counts(is_incremental, monkeypatch):
    """The fit runs in many chunks, and the later interactions may arrive in an update."""
    monkeypatch.setattr(transitions, "TRANSITIONS_PER_CHUNK", 300)
    rng = np.random.default_rng(0)
    timestamps = 1.6e9 + rng.choice(9000, 240, replace=False)
    rows = pd.DataFrame({"user": np.arange(240) % 20, "time": timestamps})
    rows["item"] = np.transpose([rng.choice(30, 12, replace=False) for _ in range(20)]).ravel()
    if is_incremental:
        is_early = rows["time"] < 1.6e9 + 6000
        fitted = tagrec_cli.fit("transitions", rows[is_early], window=3).update(rows[~is_early])
    else:
        fitted = tagrec_cli.fit("transitions", rows, window=3)
    model = fitted.model

    counts = np.zeros((30, 30))
    item_indices = model.catalog.items.astype(int).argsort()
    for _, user_rows in rows.sort_values("time").groupby("user"):
        gaps = user_rows["time"].diff().fillna(0).to_numpy()
        positions = np.cumsum(1 + 2 * np.log1p(gaps / model.recency.pause_seconds))
        items = item_indices[user_rows["item"]]
        for source, target in itertools.permutations(range(12), 2):
            direction_weight = 1 if target > source else 0.4
            weight = direction_weight / (1 + abs(positions[target] - positions[source]) / 2)
            counts[items[source], items[target]] += weight * (abs(target - source) <= 3)
    shrunk_counts = model.catalog.item_counts + 5
    expected = counts / np.sqrt(np.outer(shrunk_counts, shrunk_counts))
    np.testing.assert_allclose(model.weights.toarray(), expected, atol=1e-6)


def test_order_improves_ndcg_unless_it_is_shuffled():
    keys = ["sequence", "transitions", "blend"]
    ablations = [{"model": key, "label": f"untimed {key}", "without": ["time"]} for key in keys]
    models = [*keys, *ablations]
    ordered = evaluate_ndcg(models, generate_random_walks(), LEAVE_ONE_OUT)
    shuffled = evaluate_ndcg(models, generate_random_walks(shuffle=True), LEAVE_ONE_OUT)
    for key in keys:
        assert ordered[key] > ordered[f"untimed {key}"] + 0.1
        assert shuffled[key] < shuffled[f"untimed {key}"] + 0.05


@pytest.mark.parametrize("key", ["sequence", "transitions"])
def test_item_ids_do_not_order_equal_timestamps(key):
    """All timestamps are equal, so an item's predecessors and successors should score alike."""
    model = tagrec_cli.fit(key, generate_random_walks().assign(time=1.6e9))
    recommendations = pd.concat(
        model.recommend(items=[str(item)], n=200).assign(query_item=item) for item in range(120)
    )
    offsets = (recommendations["item"].astype(int) - recommendations["query_item"]) % 120
    mean_scores = recommendations.assign(offset=offsets).groupby("offset")["score"].mean()
    predecessor_score = mean_scores.loc[115:].mean()
    successor_score = mean_scores.loc[:5].mean()
    margin = min(predecessor_score, successor_score) - mean_scores.median()
    assert abs(successor_score - predecessor_score) < 0.1 * margin


@pytest.mark.parametrize("key", ["sequence", "transitions", "blend"])
def test_order_of_requested_items_affects_the_scores(key):
    model = tagrec_cli.fit(key, generate_random_walks())
    forward = model.recommend(items=["10", "70"], n=200, explain=True).set_index("item")
    backward = model.recommend(items=["70", "10"], n=200, explain=True).set_index("item")
    difference = forward["score"] - backward["score"]
    assert difference["71"] > 0 > difference["11"]
    assert forward["explanation"]["71"]["items"][0]["item"] == "70"


@pytest.mark.parametrize("key", ["sequence", "blend"])
def test_user_without_history_gets_recently_popular_items(key):
    rng = np.random.default_rng(0)
    indices = np.arange(3000)
    items = np.where(indices < 2100, 0, 20) + rng.integers(20, size=3000)
    rows = pd.DataFrame({"user": indices // 3, "item": items, "time": 1.6e9 + indices})
    recommendations = tagrec_cli.fit(key, rows).recommend("unknown", fallback=True)
    assert (recommendations["item"].astype(int) >= 20).all()


def test_context_improves_ndcg_unless_it_is_shuffled():
    keys = ["ranking_fm", "user_pop", "blend"]
    models = [*keys, {"model": "blend", "label": "no context", "without": ["context"]}]
    informative_data = Data(generate_context_log(), context=["city"])
    shuffled_data = Data(generate_context_log(shuffle=True), context=["city"])
    informative = evaluate_ndcg(models, informative_data, SINGLE_SPLIT)
    shuffled = evaluate_ndcg(models, shuffled_data, SINGLE_SPLIT)
    assert (informative[keys] > informative["no context"] + 0.15).all()
    assert (shuffled[keys] < shuffled["no context"] + 0.03).all()


@pytest.mark.parametrize("key", ["ranking_fm", "user_pop", "blend"])
def test_explanation_includes_the_context(key):
    model = tagrec_cli.fit(key, Data(generate_context_log(), context=["city"]))
    for row in model.recommend("7", n=3, context={"city": "city 4"}, explain=True).itertuples():
        assert int(row.item) % 6 == 4
        features = [(entry["name"], entry["value"]) for entry in row.explanation["context"]]
        assert features == [("city", "city 4")]


@pytest.mark.parametrize(("entity_type", "method"), [("user", "cold_user"), ("item", "cold_item")])
def test_attributes_improve_cold_start_auc_unless_they_are_shuffled(entity_type, method):
    rng = np.random.default_rng(0)
    users = rng.integers(400, size=4000)
    rows = pd.DataFrame({"user": users, "item": 4 * rng.integers(40, size=4000) + users % 4})
    ids = np.unique(rows[entity_type])

    def evaluate_auc(kinds):
        attributes = pd.DataFrame({entity_type: ids, "kind": [f"kind {k}" for k in kinds]})
        options = {f"{entity_type}s": attributes, f"{entity_type}_attributes": ["kind"]}
        split = {"method": method, "repeats": 1}
        return tagrec_cli.evaluate(
            ["ranking_fm", "blend"], Data(rows, **options), split=split, metrics=["auc"]
        )["auc"]

    assert (evaluate_auc(ids % 4) > 0.8).all()
    assert (evaluate_auc(rng.permutation(ids % 4)) < 0.58).all()


def test_user_pop_mixes_user_and_context_shares():
    rows = generate_repeat_interactions()[["user", "item", "mood"]]
    model = tagrec_cli.fit("user_pop", Data(rows, context=["mood"], allow_seen=True), mix=0.4)
    user_shares = rows.query("user == 'u3'")["item"].value_counts(normalize=True)
    context_shares = rows.query("mood == 'sad'")["item"].value_counts(normalize=True)
    expected = (0.6 * user_shares).add(0.4 * context_shares, fill_value=0)
    actual = model.recommend("u3", n=99, context={"mood": "sad"}).set_index("item")["score"]
    np.testing.assert_allclose(actual, expected.reindex(actual.index, fill_value=0), atol=1e-6)


def test_context_ratios_match_dense_counts():
    log = generate_repeat_interactions()[["user", "item", "mood"]]
    data = Data(log, context=["mood"], allow_seen=True).build_dataset("ranking")
    catalog = get_catalog(data)
    rows = data.rows
    counts = np.zeros((len(data.users), 3, len(data.items)))
    np.add.at(counts, (rows.user, rows.context[:, 0].astype(int), rows.item), 1)
    global_counts = counts.sum(axis=0)
    user_counts = counts[5]
    profiles = np.sqrt(global_counts / global_counts.sum(axis=1, keepdims=True))
    similarities = (profiles @ profiles[1]) ** 3

    def compute_log_ratio(level_counts):
        """Compare the item counts in level 1 with those expected under independence."""
        independent_counts = level_counts[1].sum() * level_counts.sum(axis=0) / level_counts.sum()
        return 2 * np.log((level_counts[1] + 2) / (independent_counts + 2))

    expected_features = [
        compute_log_ratio(global_counts),
        compute_log_ratio(user_counts),
        4 * np.sqrt(similarities @ user_counts / (similarities @ user_counts.sum(axis=1))),
    ]
    query = Queries.from_users(catalog, [5], np.ones((1, 1), np.float32))
    (lookup,) = ContextRatios.from_interactions(catalog, rows).build_lookups(query)
    items = np.arange(len(data.items), dtype=np.int32)
    np.testing.assert_allclose(lookup(np.zeros_like(items), items), expected_features, atol=1e-3)


def test_reranker_features_do_not_leak_held_out_interactions(monkeypatch):
    """Replacing the items of the held-out interactions must not change any pair's features."""
    data = Data(generate_repeat_interactions(), context=["mood"], allow_seen=True).build_dataset(
        "ranking"
    )
    split = make_validation_splits(data, 0.15, 0, withholds_items=False).warm
    cutoff = split.test.time.min()
    assert split.train.split_method == "temporal"
    assert (data.rows.time >= cutoff).any()
    altered = generate_repeat_interactions()
    reversed_items = altered["item"].iloc[::-1].to_numpy()
    altered = altered.assign(item=altered["item"].where(altered["time"] < cutoff, reversed_items))

    def capture_features(log):
        captured = []

        def record_features(sample, indices, known_pairs, components, *arguments):
            context = np.ones((20, 1), np.float32)
            queries = Queries.from_users(components.catalog, np.arange(20), context)
            captured.append(blend.RerankingBatch(components, queries).candidate_inputs)
            return build_training_batches(sample, indices, known_pairs, components, *arguments)

        monkeypatch.setattr(training, "build_training_batches", record_features)
        MODELS["blend"]().fit(Data(log, context=["mood"], allow_seen=True).build_dataset("ranking"))
        return captured[0]

    np.testing.assert_array_equal(
        capture_features(altered), capture_features(generate_repeat_interactions())
    )


def test_blend_uses_the_context_in_cold_start_requests():
    rows = generate_context_log()
    tags = rows[["item"]].assign(tag="any")
    model = tagrec_cli.fit("blend", Data(rows, tags=tags, context=["city"]))
    new_item = pd.DataFrame({"item": ["1000"], "tag": "any"})
    for request in (
        {"items": ["1", "2"]},
        {"users": "unknown", "fallback": True},
        {"users": "7", "new_items": new_item, "among_old": True},
    ):
        recommendations = model.recommend(n=5, context={"city": "city 4"}, **request)
        assert (recommendations["item"].astype(int) % 6 == 4).all()


@pytest.mark.parametrize("key", ["sequence", "transitions", "ranking_fm", "user_pop", "blend"])
def test_update_with_a_non_positive_removes_the_item_from_the_history(key):
    rows = generate_random_walks().assign(value=5)
    model = tagrec_cli.fit(key, Data(rows, filter={"min_value": 3}))
    non_positive = rows.query("user == 0").tail(1).assign(value=1, time=1.7e9)
    explanations = model.update(non_positive).recommend("0", n=50, explain=True)["explanation"]
    cited_items = {entry["item"] for explanation in explanations for entry in explanation["items"]}
    assert str(non_positive["item"].iloc[0]) not in cited_items


def test_ranking_fm_predicts_repeat_consumption_from_the_history():
    """Each user repeats three unrelated items, so only the history can predict them."""
    rng = np.random.default_rng(0)
    user_items = np.array([rng.choice(60, 3, replace=False) for _ in range(600)])
    rows = pd.DataFrame({"user": np.arange(600).repeat(12), "item": user_items.repeat(4)})
    model = tagrec_cli.fit("ranking_fm", Data(rows, allow_seen=True))
    actual = [model.top(items=[item], n=1)[0] for item in range(10)]
    assert actual == [[str(item)] for item in range(10)]


def test_update_without_timestamps_is_dated_one_pause_after_all_interactions():
    rows = pd.DataFrame({"user": "u", "item": ["a", "b"], "time": [1.6e9, 1.6e9 + 10]})
    fitted = tagrec_cli.fit("transitions", rows, reach=1, pause=2)
    for item in "cd":
        fitted = fitted.update(pd.DataFrame({"user": ["u"], "item": [item]}))
    model = fitted.model
    weights = model.get_history_weights(Queries.from_users(model.catalog, [0])).toarray()[0]
    distances = np.array([2, 1, 0]) * (1 + 2 * np.log(2))
    np.testing.assert_allclose(weights[1:] / weights[-1], 1 / (1 + distances), rtol=1e-5)


@pytest.mark.parametrize("key", ["sequence", "ranking_fm"])
def test_update_may_add_more_items_than_the_model_has(key):
    """Their Adagrad accumulators must be positive, or a first gradient of 0 would give 0 / 0."""
    model = tagrec_cli.fit(key, generate_random_walks(user_count=40, item_count=30))
    new_ids = np.arange(100, 300)
    new_rows = pd.DataFrame({"user": new_ids, "item": new_ids, "time": 1.7e9})
    later_rows = new_rows.head(2).assign(item=[150, 160], time=1.8e9)
    updated = model.update(new_rows).update(later_rows)
    assert all((accumulators > 0).all() for accumulators in updated.model.adagrad_accumulators)
    assert np.isfinite(updated.recommend("100", n=300)["score"]).all()


@pytest.mark.parametrize("key", ["sequence", "transitions"])
def test_sequential_model_warns_without_timestamps(key):
    with pytest.warns(
        tagrec_cli.TagrecWarning, match=f"no timestamps, so {key} cannot learn any order"
    ):
        tagrec_cli.fit(key, generate_random_walks(user_count=40).drop(columns="time"))


def test_letter_case_of_categories_does_not_affect_the_scores():
    def compute_scores(transform):
        rows = generate_context_log()
        rows["city"] = transform(rows["city"])
        countries = transform(pd.Series(["de", "fr"] * 200))
        users = pd.DataFrame({"user": np.arange(400), "country": countries})
        data = Data(rows, context=["city"], users=users, user_attributes=["country"])
        model = tagrec_cli.fit("ranking_fm", data)
        assert model.model.catalog.features[0].categories[0] == "city 0"
        return model.predict(rows.head(50))["score"].tolist()

    def convert_every_fifth_to_uppercase(values):
        return values.mask(values.index % 5 == 0, values.str.upper())

    assert compute_scores(convert_every_fifth_to_uppercase) == compute_scores(lambda values: values)


@pytest.mark.parametrize("entity_type", ["item", "user"])
def test_cold_split_warns_if_cold_entities_have_no_tags_or_attributes(entity_type, caplog):
    rows = generate_context_log()[["user", "item"]]
    split = {"method": f"cold_{entity_type}", "repeats": 1}
    pair_tags = rows.assign(tag="own")
    with pytest.warns(
        tagrec_cli.TagrecWarning, match=r"\(100.0%\) are of cold users or items that have no tag"
    ):
        evaluate_ndcg(["pop"], Data(rows, pair_tags), split)
    entity_tags = rows[[entity_type]].drop_duplicates().assign(tag="any")
    with caplog.at_level("INFO", "tagrec_cli"):
        evaluate_ndcg(["pop"], Data(rows, entity_tags), split)
    assert "no tag or attribute" not in caplog.text
