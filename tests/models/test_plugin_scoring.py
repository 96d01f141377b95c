"""A plug-in's scoring method determines all recommendations and metrics, whatever it inherits."""

import numpy as np
import pandas as pd
import pytest
from generated import generate_plays_and_tags
from scipy import sparse

import tagrec_cli
from tagrec_cli import InputError
from tagrec_cli.data.queries import Queries
from tagrec_cli.models import MODELS

PLAYS, _ = generate_plays_and_tags()
ITEM_SCORES = np.random.default_rng(0).permutation(60).astype(np.float32) + 1


def repeat_item_scores(row_count):
    return np.tile(ITEM_SCORES, (row_count, 1))


OVERRIDES = {
    "score": lambda self, users: repeat_item_scores(len(users)),
    "score_items": lambda self, queries, items=None: repeat_item_scores(len(queries)),
    "candidates": lambda self, queries, count: sparse.csr_array(repeat_item_scores(len(queries))),
    "predict": lambda self, users, items, context: ITEM_SCORES[items],
}
RANKING_PARENT_KEYS = ["wrmf", "itemknn", "pop", "userknn", "sequence", "blend"]
OVERRIDE_CASES = [
    (parent_key, method_name)
    for parent_key in RANKING_PARENT_KEYS
    for method_name in ("score", "score_items", "candidates")
]
OVERRIDE_CASES += [("biased_mf", "predict"), ("biases", "predict")]


@pytest.fixture
def register_plugin(monkeypatch):
    """Return a function that registers a subclass with the given methods as the model "custom"."""

    def register_subclass(parent_class, **methods):
        namespace = {"key": "custom", "__module__": __name__, **methods}
        monkeypatch.setitem(MODELS, "custom", type("Custom", (parent_class,), namespace))

    return register_subclass


@pytest.mark.parametrize(("parent_key", "method_name"), OVERRIDE_CASES)
def test_override_determines_recommendations_and_predictions(
    parent_key, method_name, register_plugin
):
    register_plugin(MODELS[parent_key], **{method_name: OVERRIDES[method_name]})
    recommender = tagrec_cli.fit("custom", PLAYS)
    item_scores = pd.Series(ITEM_SCORES, recommender.model.catalog.items)
    expected_top = item_scores.drop(PLAYS.query("user == 'u1'")["item"]).nlargest(5)
    assert recommender.top("u1", 5) == (expected_top.index.tolist(), expected_top.tolist())
    expected_predictions = item_scores[PLAYS["item"][:20]].tolist()
    assert recommender.predict(PLAYS[:20])["score"].tolist() == expected_predictions
    with pytest.raises(InputError, match="no vectors"):
        recommender.vectors()


@pytest.mark.parametrize("parent_key", ["wrmf", "itemknn", "pop", "blend"])
def test_ndcg_does_not_depend_on_the_other_metrics(parent_key, register_plugin):
    parent_class = MODELS[parent_key]

    def compute_negated_scores(self, queries, items=None):
        return -parent_class.score_items(self, queries, items)

    def evaluate_ndcg(models, metrics):
        return tagrec_cli.evaluate(models, PLAYS, metrics=metrics, split={"repeats": 1})["ndcg@10"]

    register_plugin(parent_class, score_items=compute_negated_scores)
    ndcg_alone = evaluate_ndcg(["custom", parent_key], ["ndcg@10"])
    ndcg_with_auc = evaluate_ndcg("custom", ["ndcg@10", "auc"])
    assert ndcg_alone["custom"] == ndcg_with_auc["custom"] != ndcg_alone[parent_key]


@pytest.mark.parametrize("method_name", ["score", "candidates"])
@pytest.mark.parametrize("parent_key", RANKING_PARENT_KEYS)
@pytest.mark.parametrize("request_keys", [{"user": "u1"}, {"items": ["i1", "i2"]}])
def test_override_can_call_the_inherited_method(
    method_name, parent_key, request_keys, register_plugin
):
    parent_class = MODELS[parent_key]

    def double_scores(self, *arguments):
        return 2 * getattr(parent_class, method_name)(self, *arguments)

    register_plugin(parent_class, **{method_name: double_scores})
    _, expected = tagrec_cli.fit(parent_key, PLAYS).top(n=5, **request_keys)
    _, actual = tagrec_cli.fit("custom", PLAYS).top(n=5, **request_keys)
    assert actual == pytest.approx(2 * np.array(expected), rel=1e-4)


@pytest.mark.parametrize("request_keys", [{"users": "u1"}, {"items": ["i1", "i2"]}])
def test_override_of_explain_can_call_the_inherited_method(request_keys, register_plugin):
    parent_class = MODELS["itemknn"]
    register_plugin(parent_class, explain=lambda *arguments: parent_class.explain(*arguments))
    expected = tagrec_cli.fit("itemknn", PLAYS).recommend(explain=True, **request_keys)
    actual = tagrec_cli.fit("custom", PLAYS).recommend(explain=True, **request_keys)
    assert actual["explanation"].tolist() == expected["explanation"].tolist()


@pytest.mark.parametrize("method_name", ["score", "score_items", "candidates"])
def test_each_scoring_method_provides_the_others(method_name, register_plugin):
    methods = {"learn": lambda self, data, rng: None, method_name: OVERRIDES[method_name]}
    register_plugin(tagrec_cli.RankingModel, **methods)
    model = tagrec_cli.fit("custom", PLAYS).model
    queries = Queries.from_users(model.catalog, np.arange(2))
    expected = repeat_item_scores(2)
    np.testing.assert_array_equal(model.score(np.arange(2)), expected)
    np.testing.assert_array_equal(model.score_items(queries), expected)
    np.testing.assert_array_equal(model.candidates(queries, 60).toarray(), expected)


def test_method_that_is_added_before_registration_is_used(monkeypatch):
    monkeypatch.setitem(MODELS, "custom", None)  # so that it is unregistered afterwards
    del MODELS["custom"]
    plugin_class = type("Custom", (MODELS["pop"],), {"key": "custom", "__module__": __name__})
    plugin_class.score = OVERRIDES["score"]
    tagrec_cli.register(plugin_class)
    _, scores = tagrec_cli.fit("custom", PLAYS).top(items=["i1"], n=3)
    assert min(scores) >= 57


def test_sparse_scores_are_accepted_and_other_types_are_named_in_the_error(register_plugin):
    def count_cooccurrences(self, users):
        return self.catalog.seen[users] @ (self.catalog.seen.T @ self.catalog.seen)

    def recommend_with(score):
        register_plugin(tagrec_cli.RankingModel, learn=lambda self, data, rng: None, score=score)
        return tagrec_cli.fit("custom", PLAYS).recommend()

    expected = recommend_with(lambda self, users: count_cooccurrences(self, users).toarray())
    pd.testing.assert_frame_equal(recommend_with(count_cooccurrences), expected)
    message = "'custom' returned a dict, which is not an array of scores"
    with pytest.raises(InputError, match=message):
        recommend_with(lambda self, users: {})


@pytest.mark.parametrize("method_name", ["score", "explain"])
def test_inherited_methods_keep_the_context_of_a_known_user(method_name, register_plugin):
    parent_class = MODELS["user_pop"]

    def call_inherited(*arguments):
        return getattr(parent_class, method_name)(*arguments)

    register_plugin(parent_class, **{method_name: call_inherited})
    plays = PLAYS.assign(device=np.where(PLAYS["item"].str[1:].astype(int) % 2, "tv", "phone"))
    data = tagrec_cli.Data(plays, context=["device"])
    request = {"context": {"device": "tv"}, "explain": True}
    expected = tagrec_cli.fit("user_pop", data).recommend("u1", **request)
    actual = tagrec_cli.fit("custom", data).recommend("u1", **request)
    assert expected["explanation"][0]["context"]
    assert actual["explanation"].tolist() == expected["explanation"].tolist()
    assert actual["score"].tolist() == expected["score"].tolist()


@pytest.mark.parametrize(
    "methods",
    [
        {
            "score": lambda self, users: MODELS["wrmf"].score(self, users),
            "add_users": lambda self, users: MODELS["wrmf"].add_users(self, users),
        },
        {
            "score_items": lambda self, queries, items=None: MODELS["wrmf"].score(
                self, queries.users
            )
        },
    ],
)
def test_overrides_can_call_other_inherited_methods(methods, register_plugin):
    register_plugin(MODELS["wrmf"], **methods)
    request = {"items": ["i1", "i2"]} if "add_users" in methods else {"user": "u1"}
    expected_items, _ = tagrec_cli.fit("wrmf", PLAYS).top(**request)
    assert tagrec_cli.fit("custom", PLAYS).top(**request)[0] == expected_items


def test_score_that_indexes_known_users_names_add_users_for_a_new_one(register_plugin):
    register_plugin(
        MODELS["wrmf"], score=lambda self, users: self.user_factors[users] @ self.item_factors.T
    )
    with pytest.raises(InputError, match="no method `add_users`"):
        tagrec_cli.fit("custom", PLAYS).top(items=["i1"])
