"""Blend, its reranker, and balanced_mf, the model that was designed as its member."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from generated import (
    build_cold_user_query,
    compute_numerical_gradient,
    explain_user,
    generate_dataset,
    generate_plays_and_tags,
)

import tagrec_cli
from tagrec_cli import Data, InputError, kernels
from tagrec_cli.data.catalog import Entities
from tagrec_cli.data.queries import Queries
from tagrec_cli.data.split_spec import SplitSpec
from tagrec_cli.data.splits import make_split
from tagrec_cli.evaluation.evaluator import evaluate_model
from tagrec_cli.models import MODELS, RankingModel
from tagrec_cli.models.ensemble import blend, second_stage, training, training_data
from tagrec_cli.models.ensemble import reranker as reranker_module
from tagrec_cli.models.ensemble.blend import Blend
from tagrec_cli.models.ensemble.members import quantize_member, select_default_members
from tagrec_cli.models.ensemble.reranker import (
    Reranker,
    TrainingBatch,
    average_rerankers,
    compute_gradients,
    compute_loss,
)
from tagrec_cli.models.ensemble.second_stage import RerankingBatch
from tagrec_cli.models.ensemble.validation import make_validation_splits
from tagrec_cli.models.incremental import extend_items
from tagrec_cli.models.ranking.history import compute_confidence_weights
from tagrec_cli.retrieval.ranker import Ranker
from tagrec_cli.support.arrays import build_csr_from_coo

USERS = np.arange(80)
LINEAR_MEMBERS = [{"model": "ease"}, {"model": "itemknn"}]


def compute_reference_scores(reranker: Reranker, inputs):
    hidden = inputs @ reranker.hidden_weights.T
    return (
        reranker.output_weights[0] * hidden[..., 0]
        + np.maximum(hidden[..., 1:], 0) @ reranker.output_weights[1:]
    )


def build_query_batch(model: Blend, users) -> RerankingBatch:
    return RerankingBatch(model._components, Queries.from_users(model.catalog, users))


def add_cold_items(model: Blend, ids, tags) -> Blend:
    return extend_items(model, model.catalog.extend(items=Entities(np.array(ids, object), tags)))


def compress_scores(z_scores):
    return z_scores / np.sqrt(1 + np.abs(z_scores) / 2)


def center_values(values):
    return values - values.mean()


@pytest.mark.parametrize("length", [0, 1, 64, 75])
def test_network_kernel_matches_the_reference(variant, length):
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((5, length), np.float32)
    reranker = Reranker(rng.standard_normal((8, 5), np.float32), rng.standard_normal(8, np.float32))
    actual = np.empty(length, np.float32)
    kernel = kernels.load("network", variant)
    kernel.compute_scores(inputs, reranker.hidden_weights, reranker.output_weights, actual)
    np.testing.assert_allclose(actual, compute_reference_scores(reranker, inputs.T), atol=1e-4)


def test_loss_and_gradients_match_the_reference(variant, monkeypatch):
    monkeypatch.setattr(reranker_module, "network", kernels.load("network", variant))
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((3, 4, 64), np.float32)
    is_positive = rng.random((3, 64)) < 0.1
    negative_weights = np.float32(rng.integers(0, 3, (3, 64)) * ~is_positive)
    positive_weights = np.float32(rng.random((3, 64)) * is_positive)
    min_ranks = np.float32(rng.random((3, 64)) * is_positive)
    batch = TrainingBatch(inputs, negative_weights, positive_weights, min_ranks)

    def compute_reference_loss(hidden_weights, output_weights):
        item_inputs = inputs.transpose(0, 2, 1).astype(float)
        scores = compute_reference_scores(Reranker(hidden_weights, output_weights), item_inputs)
        margins = scores[:, :, None] - scores[:, None, :]
        ranks = min_ranks + (negative_weights[:, None, :] / (1 + np.exp(margins))).sum(axis=2)
        odds = min_ranks + (negative_weights[:, None, :] * np.exp(-margins)).sum(axis=2)
        return (positive_weights * (np.log1p(odds) - 30 / (5 + ranks))).sum()

    reranker = Reranker(rng.standard_normal((5, 4), np.float32), rng.standard_normal(5, np.float32))
    hidden_weights = reranker.hidden_weights.astype(float)
    output_weights = reranker.output_weights.astype(float)
    expected_loss = compute_reference_loss(hidden_weights, output_weights)
    assert compute_loss(reranker, batch) == pytest.approx(expected_loss, rel=1e-4)

    expected_hidden_gradient = compute_numerical_gradient(
        lambda weights: compute_reference_loss(weights, output_weights), hidden_weights
    )
    expected_output_gradient = compute_numerical_gradient(
        lambda weights: compute_reference_loss(hidden_weights, weights), output_weights
    )
    hidden_gradient, output_gradient = compute_gradients(reranker, batch)
    np.testing.assert_allclose(hidden_gradient, expected_hidden_gradient, atol=1e-3)
    np.testing.assert_allclose(output_gradient, expected_output_gradient, atol=1e-3)


def test_averaged_reranker_returns_the_mean_score():
    rng = np.random.default_rng(0)
    rerankers = [Reranker(rng.normal(size=(4, 5)), rng.normal(size=4)) for _ in range(3)]
    inputs = rng.normal(size=(9, 5))
    expected = np.mean([compute_reference_scores(reranker, inputs) for reranker in rerankers], 0)
    actual = average_rerankers(rerankers).compute_scores(inputs)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_scores_are_the_reranker_output_for_standardized_scores_and_features(monkeypatch):
    def keep_all_groups(reranker, batches, groups, *_):
        return list(range(len(groups)))

    monkeypatch.setattr(training, "prune_groups", keep_all_groups)
    plays, tags = generate_plays_and_tags()
    data = Data(plays.drop(columns="time"), tags).build_dataset("ranking")
    model = Blend(members=LINEAR_MEMBERS).fit(data)
    seen = model.catalog.seen.toarray() > 0

    inputs = []
    for member in model.members:
        unseen_scores = np.ma.array(member.score(USERS), mask=seen)
        centered_scores = unseen_scores.data - unseen_scores.mean(1).data[:, None]
        inputs.append(compress_scores(centered_scores / unseen_scores.std(1).data[:, None]))

    popularity = center_values(np.log1p(seen.sum(0)))
    activity = np.log1p(seen.sum(1))
    mean_history_popularity = seen @ popularity / seen.sum(1)
    tag_weights = model.catalog.item_tag_weights.toarray()
    tag_profiles = seen @ tag_weights
    inputs += [
        popularity,
        center_values(activity)[:, None],
        2 * center_values(activity @ seen / seen.sum(0)),
        np.abs(popularity - mean_history_popularity[:, None]),
        *[0] * 4,  # the kind of query
        4 * tag_profiles @ tag_weights.T / np.linalg.norm(tag_profiles, axis=1)[:, None],
        center_values(np.log1p((tag_weights > 0).sum(1))),
        *[0] * 2,  # no tag is requested, and no item is new
    ]
    pair_inputs = np.stack(np.broadcast_arrays(*inputs, 1), axis=-1)
    expected = compute_reference_scores(model.reranker, pair_inputs)
    np.testing.assert_allclose(model.score(USERS), expected, atol=2e-3)


@pytest.fixture(scope="module")
def two_stage_model():
    """A Blend whose candidates are a small fraction of the catalog."""
    members = [*LINEAR_MEMBERS, {"model": "wrmf"}]
    return Blend(members=members, candidates=15).fit(generate_dataset(users=300, items=600))


def test_candidates_are_the_union_of_the_members_top_items_and_the_popular_ones(
    two_stage_model: Blend,
):
    pairs = build_query_batch(two_stage_model, USERS).candidate_set
    queries = Queries.from_users(two_stage_model.catalog, USERS)
    expected = np.hstack(
        [Ranker(member).find_top_k(queries, 15)[0] for member in two_stage_model.members]
    )
    popularity = two_stage_model.get_fallback_scores()
    popular_items = np.flatnonzero(popularity > np.sort(popularity)[-16])
    for user in USERS:
        actual = pairs.items[pairs.is_candidate & (pairs.query_indices == user)]
        unseen_popular_items = set(popular_items) - set(queries.seen[[user]].indices)
        assert set(actual) == set(expected[user]) | unseen_popular_items


@pytest.mark.parametrize("max_dense_item_count", [0, 10**6])
def test_all_cold_items_are_candidates_if_they_are_few(max_dense_item_count, monkeypatch):
    monkeypatch.setattr(second_stage, "MAX_DENSE_ITEM_COUNT", max_dense_item_count)
    model = Blend(members=[{"model": "ease"}], candidates=15).fit(
        generate_dataset(users=100, items=200)
    )
    extended = add_cold_items(model, list("abcd"), model.catalog.item_tags[:4])
    pairs = build_query_batch(extended, USERS).candidate_set
    is_cold = pairs.items >= len(model.catalog.items)
    assert np.count_nonzero(pairs.is_candidate & is_cold) == 4 * len(USERS)


def test_item_sample_estimates_each_members_mean_and_standard_deviation(two_stage_model: Blend):
    batch = build_query_batch(two_stage_model, USERS)
    seen = two_stage_model.catalog.seen[USERS].toarray() > 0
    for index, member in enumerate(two_stage_model.members):
        unseen_scores = np.ma.array(member.score(USERS), mask=seen)
        scales = batch.score_scales[index]
        mean_errors = np.abs(batch.score_means[index] - unseen_scores.mean(1).data)
        assert np.median(np.abs(scales * unseen_scores.std(1).data - 1)) < 0.08
        assert np.median(mean_errors * scales) < 0.1


@pytest.mark.parametrize("max_dense_item_count", [0, 10**6])
def test_top_k_and_pair_scores_agree_with_the_scores_of_all_items(
    two_stage_model: Blend, max_dense_item_count, monkeypatch
):
    """This holds with dense scoring and with retrieval, and for a k beyond the top candidates."""
    expected_scores = two_stage_model.score(USERS)
    monkeypatch.setattr(second_stage, "MAX_DENSE_ITEM_COUNT", max_dense_item_count)
    queries = Queries.from_users(two_stage_model.catalog, USERS)
    actual_scores = two_stage_model.score_items(queries, np.arange(0, 500, 7))
    np.testing.assert_allclose(actual_scores, expected_scores[:, :500:7], atol=1e-3)

    ranker = Ranker(two_stage_model)
    for k in (5, 60):
        actual_items = ranker.find_top_k(queries, k)[0]
        expected_items = ranker.select_top_k(ranker.score_all_items(queries), k)[0]
        np.testing.assert_array_equal(actual_items, expected_items)


def test_items_below_the_top_candidates_keep_the_rerankers_order(two_stage_model: Blend):
    users = USERS[:1]
    items = np.arange(len(two_stage_model.catalog.items))
    inputs = build_query_batch(two_stage_model, users).compute_inputs(np.zeros_like(items), items)
    reranker_scores = compute_reference_scores(two_stage_model.reranker, inputs)
    scores = two_stage_model.score(users)[0]
    query = Queries.from_users(two_stage_model.catalog, users)
    is_top = np.isin(items, two_stage_model.generate_candidates(query, 1).indices)
    assert scores[is_top].min() > scores[~is_top].max()
    reranker_order = np.argsort(reranker_scores[~is_top])
    assert np.diff(scores[~is_top][reranker_order]).min() > -1e-4


@pytest.mark.parametrize("item_count", [20, 900])
def test_sampled_negatives_represent_all_unseen_items(item_count):
    model = Blend(members=LINEAR_MEMBERS).fit(generate_dataset(users=300, items=item_count))
    catalog = model.catalog
    users = np.arange(5, dtype=np.int32)
    is_rankable = catalog.item_counts > 0
    is_negative = (catalog.seen[users].toarray() == 0) & is_rankable
    positive_items = is_negative.argmax(1)
    is_negative[users, positive_items] = False
    positives = build_csr_from_coo(users, positive_items, np.ones(5), catalog.seen.shape)

    rng = np.random.default_rng(0)
    first_member_reranker = Reranker(
        np.eye(1, model.reranker.hidden_weights.shape[1], dtype=np.float32), np.ones(1, np.float32)
    )
    query_batch = build_query_batch(model, users)
    batch = training_data._build_batch(
        query_batch, positives[users], positives[users], is_rankable, first_member_reranker, rng
    )
    tolerance = 0.15 if item_count > 100 else 0
    np.testing.assert_allclose(batch.negative_weights.sum(1), is_negative.sum(1), rtol=tolerance)

    centered_scores = model.members[0].score(users) - query_batch.score_means[0, :, None]
    scores = compress_scores(centered_scores * query_batch.score_scales[0, :, None])
    hardest_negative_scores = np.sort(np.where(is_negative, scores, -np.inf))[:, :-6:-1]
    np.testing.assert_allclose(batch.inputs[:, 0, 1:6], hardest_negative_scores, atol=1e-3)
    np.testing.assert_allclose(batch.inputs[:, 0, 0], scores[users, positive_items], atol=1e-3)


def test_min_rank_of_a_non_candidate_is_half_the_candidate_count(two_stage_model: Blend):
    pairs = build_query_batch(two_stage_model, USERS[:2]).candidate_set
    candidates = pairs.items[pairs.is_candidate & (pairs.query_indices == 1)]
    non_candidate = np.setdiff1d(np.arange(500), candidates)[0]
    items = np.array([candidates[3], non_candidate])
    min_ranks = training_data._compute_min_ranks(pairs, np.array([1, 1]), items)
    assert min_ranks.tolist() == [0, len(candidates) / 2]


def test_leave_one_out_with_few_users_holds_out_up_to_three_interactions_per_user():
    history_lengths = {"a": 1, "b": 2, "c": 13, "d": 14, "e": 20, "f": 60}
    rows = pd.DataFrame(
        [(user, item) for user, length in history_lengths.items() for item in range(length)],
        columns=["user", "item"],
    )
    data = Data(rows.assign(time=1.6e9 + rows["item"])).build_dataset("ranking")
    data = replace(data, split_method="leave_one_out")
    split = make_validation_splits(data, 0.15, 0, withholds_items=False).warm
    test_pairs = zip(split.users[split.test.user], split.items[split.test.item], strict=True)
    actual = {f"{user}{item}" for user, item in test_pairs}
    assert actual == {"b1", "c12", "d12", "d13", "e17", "e18", "e19", "f57", "f58", "f59"}


def test_quantization_keeps_eight_significant_bits_and_clears_the_low_half():
    exact = MODELS["wrmf"]().fit(generate_dataset())
    quantized = quantize_member(MODELS["wrmf"]().fit(generate_dataset()))
    np.testing.assert_allclose(quantized.item_factors, exact.item_factors, rtol=2**-8)
    assert not (quantized.item_factors.view(np.uint32) & 0xFFFF).any()


class OverfittingModel(RankingModel):
    """Ranks its training pairs first, and gives all other pairs random scores."""

    key = "overfitting"

    def learn(self, data, rng):
        self.scores = rng.normal(size=self.catalog.seen.shape) + 100 * self.catalog.seen.sign()

    def score(self, users):
        return self.scores[users]


def test_overfitting_members_do_not_lower_the_auc(monkeypatch):
    monkeypatch.setitem(MODELS, "overfitting", OverfittingModel)
    split = make_split(generate_dataset(users=600), SplitSpec(), 0)

    def compute_auc(model):
        return evaluate_model(model.fit(split.train), split, ["auc"])["auc"].value

    members = [{"model": "overfitting"}] * 3 + [{"model": "ease"}]
    assert compute_auc(Blend(members=members)) > compute_auc(MODELS["ease"]()) - 0.02 > 0.8


def test_redundant_member_is_pruned_only_if_it_is_a_default(monkeypatch):
    members = [{"model": "pop"}, {"model": "ease"}, {"model": "ease"}]
    monkeypatch.setattr(blend, select_default_members.__name__, lambda data: members)
    data = Data(generate_plays_and_tags(users=600)[0][["user", "item"]]).build_dataset("ranking")
    assert [member.key for member in Blend().fit(data).members] == ["pop", "ease"]
    assert len(Blend(members=members).fit(data).members) == 3


def test_explanation_remainder_of_a_linear_reranker_is_linear_in_the_features():
    model = Blend(members=LINEAR_MEMBERS, hidden=0).fit(generate_dataset())
    users = np.array([3])
    items = np.arange(60)
    batch = build_query_batch(model, users)
    inputs = batch.compute_inputs(np.zeros(60, int), items)
    centered_scores = (
        np.vstack([member.score(users) for member in model.members]) - batch.score_means
    )
    actual_inputs = batch.compute_score_weights(inputs) * centered_scores.T
    np.testing.assert_allclose(actual_inputs, inputs[:, :2], atol=1e-4)

    model.score_compression = 0.0  # so that the members' means add a constant
    model.clear_cached_properties()
    contributions = [
        sum(explanation.items.values()) + sum(explanation.tags.values())
        for explanation in explain_user(model, 3, items)
    ]
    remainders = model.score(users)[0] - contributions
    features = build_query_batch(model, users).compute_inputs(np.zeros(60, int), items)[:, 2:]
    linear_fit = features @ np.linalg.lstsq(features, remainders)[0]
    np.testing.assert_allclose(remainders, linear_fit, atol=0.02 * np.std(contributions))
    assert np.std(contributions) > np.std(remainders) / 2


def test_input_gradients_times_inputs_equal_the_scores():
    model = Blend(members=LINEAR_MEMBERS).fit(generate_dataset())
    users = np.array([3])
    inputs = build_query_batch(model, users).compute_inputs(np.zeros(60, int), np.arange(60))
    actual = (model.reranker.compute_input_gradients(inputs) * inputs).sum(1)
    np.testing.assert_allclose(actual, model.score(users)[0], atol=1e-3)


def test_fold_in_finds_a_new_users_genre_and_leaves_existing_scores_unchanged():
    model = Blend().fit(generate_dataset())
    catalog = model.catalog
    original_scores = model.score(USERS)
    is_in_genre = np.array([int(item[1:]) % 4 == 1 for item in catalog.items])
    history_items = np.flatnonzero(is_in_genre)[:3]
    history = build_csr_from_coo(np.zeros(3, int), history_items, np.ones(3), (1, 60))
    new_user_scores = model.score_items(build_cold_user_query(catalog, history))[0]
    assert is_in_genre[np.argsort(-new_user_scores)[:10]].all()

    extended = add_cold_items(model, ["new"], catalog.item_tags[[0]])
    np.testing.assert_allclose(
        extended.members[0].score(USERS)[:, :60], model.members[0].score(USERS), atol=1e-3
    )
    np.testing.assert_array_equal(model.score(USERS), original_scores)


@pytest.mark.parametrize(
    ("user_count", "item_count", "expected_max_tags"),
    [(20_000, 900, [2000]), (7000, 20_000, [1000]), (20_000, 20_000, [])],
)
def test_ease_is_a_default_member_only_if_its_matrix_is_small(
    user_count, item_count, expected_max_tags
):
    indices = np.arange(20_000)
    rows = pd.DataFrame({"user": indices % user_count, "item": indices % item_count}).astype(str)
    members = select_default_members(Data(rows).build_dataset("ranking"))
    actual_max_tags = [member["max_tags"] for member in members if member["model"] == "ease"]
    assert actual_max_tags == expected_max_tags


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ({"model": "eas"}, "Did you mean 'ease'"),
        ({"factors": 3}, "needs a 'model'"),
        ({"model": "blend"}, "single ranking model"),
        ({"model": "bpr", "factor": 3}, "Did you mean 'factors'"),
    ],
)
def test_invalid_member_is_rejected_before_training(member, message):
    with pytest.raises(InputError, match=f"members.*{message}"):
        Blend(members=[member])


def test_balanced_mf_converges_to_a_stationary_point_of_its_objective():
    model = MODELS["balanced_mf"](factors=4, epochs=300, regularization=0.2).fit(generate_dataset())
    catalog = model.catalog
    users = model.user_factors
    items = model.item_factors
    tags = model.tag_factors
    user_counts = 1 + catalog.user_counts
    item_counts = 1 + catalog.item_counts
    loss_scale = 7 * (user_counts.mean() ** 0.5 + item_counts.mean() ** 0.5)

    def compute_weighted_errors(confidences, left, right):
        return (1 + 6 * confidences) * (left @ right.T - (confidences > 0)) / loss_scale

    relative_counts = np.outer(user_counts / user_counts.mean(), item_counts / item_counts.mean())
    confidences = compute_confidence_weights(catalog.seen, 0.35).toarray() / relative_counts**0.4
    user_tag_confidences = 2.5 / 4 * catalog.user_tag_weights.toarray()
    item_tag_confidences = 2.5 * catalog.item_tag_weights.toarray()
    pair_errors = compute_weighted_errors(confidences, users, items)
    user_tag_errors = compute_weighted_errors(user_tag_confidences, users, tags)
    item_tag_errors = compute_weighted_errors(item_tag_confidences, items, tags)
    gradients = [
        pair_errors @ items + user_tag_errors @ tags,
        pair_errors.T @ users + item_tag_errors @ tags,
        user_tag_errors.T @ users + item_tag_errors.T @ items,
    ]
    for gradient, factors in zip(gradients, (users, items, tags), strict=True):
        np.testing.assert_allclose(-gradient, 0.2 * factors, atol=1e-3)
        assert np.abs(factors).max() > 0.3


def test_cold_item_popularity_is_a_linear_regression_on_its_tag_count():
    model = Blend(members=LINEAR_MEMBERS).fit(generate_dataset())
    extended = add_cold_items(model, ["new"], model.catalog.item_tags[[0]] * 2)
    log_tag_counts = np.log1p(extended.catalog.item_tags.sum(axis=1))
    popularity = center_values(np.log1p(model.catalog.item_counts))
    coefficients = np.polyfit(log_tag_counts[:60], popularity, 1)
    expected = np.polyval(coefficients, log_tag_counts[60])
    inputs = build_query_batch(extended, USERS[:1]).compute_inputs(np.array([0]), np.array([60]))
    assert inputs[0, 2] == pytest.approx(expected, rel=0.2)


def test_items_that_occur_only_in_test_interactions_are_not_favored():
    """Half of the pairs have a unique item, so each item without a training pair is a test item."""
    rng = np.random.default_rng(0)
    items = np.where(rng.random(3000) < 0.5, rng.integers(400, size=3000), 400 + np.arange(3000))
    rows = pd.DataFrame({"user": np.arange(3000) // 10, "item": items})
    split = make_split(Data(rows).build_dataset("ranking"), SplitSpec(), 0)
    model = Blend(members=LINEAR_MEMBERS).fit(split.train)
    metric = "percentile_rank_cold"
    assert evaluate_model(model, split, [metric])[metric].value > 0.5


def test_tiny_data_gets_the_fixed_linear_reranker():
    orders = [("coffee", "morning"), ("wine", "evening")] * 2
    rows = pd.DataFrame(
        [(user, drink, daypart) for user in "abc" for drink, daypart in orders],
        columns=["user", "item", "daypart"],
    )
    recommender = tagrec_cli.fit("blend", Data(rows, context=["daypart"], allow_seen=True))
    model = recommender.model
    assert isinstance(model, Blend)
    assert model.reranker.output_weights.shape == (1,)
    assert recommender.top("a", 1, context={"daypart": "morning"})[0] == ["coffee"]
    assert recommender.top("a", 1, context={"daypart": "evening"})[0] == ["wine"]


def fit_on_two_countries(seed):
    """Fit on two countries with ten items each, one with three times the users of the other.

    Then add the cold-start users "de" and "fr", who have only a country.
    """
    rng = np.random.default_rng(seed)
    countries = np.where(np.arange(400) % 4, "DE", "FR")
    users = pd.DataFrame({"user": np.arange(400), "country": countries})
    items = [rng.choice(10, 5, replace=False) + 10 * (country == "FR") for country in countries]
    rows = pd.DataFrame({"user": users["user"].repeat(5), "item": np.concatenate(items)})
    recommender = tagrec_cli.fit("blend", Data(rows, users=users))
    return recommender.update(users=pd.DataFrame({"user": ["de", "fr"], "country": ["DE", "FR"]}))


@pytest.mark.parametrize("seed", range(3))
def test_cold_start_user_gets_the_items_of_users_with_the_same_attributes(seed):
    recommender = fit_on_two_countries(seed)
    assert max(map(int, recommender.top("de", 5)[0])) < 10
    assert min(map(int, recommender.top("fr", 5)[0])) >= 10


def test_mixed_batch_of_cold_and_warm_users_scores_like_single_queries():
    model = fit_on_two_countries(0).model
    users = np.array([400, 0, 401, 1, 2])
    batch = Queries.from_users(model.catalog, users)
    single_queries = [Queries.from_users(model.catalog, np.array([user])) for user in users]
    assert batch.user_counts.tolist() == [0, 5, 0, 5, 5]

    expected_scores = np.vstack([model.score_items(query) for query in single_queries])
    np.testing.assert_allclose(model.score_items(batch), expected_scores, atol=1e-3)
    items = np.array([3, 14])
    actual_scores = model.score_items(batch, items)
    np.testing.assert_allclose(actual_scores, expected_scores[:, items], atol=1e-3)

    expected_candidates = np.vstack(
        [model.generate_candidates(query, 5).toarray() for query in single_queries]
    )
    actual_candidates = model.generate_candidates(batch, 5).toarray()
    np.testing.assert_allclose(actual_candidates, expected_candidates, atol=1e-3)
