"""Training Blend's reranker on a validation split, and selecting its members and features."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from tagrec_cli.data.catalog import get_catalog, get_warm_dataset
from tagrec_cli.data.dataset import Dataset
from tagrec_cli.models.base import Model
from tagrec_cli.models.ensemble.features import RerankerFeature
from tagrec_cli.models.ensemble.folds import Fold, generate_folds
from tagrec_cli.models.ensemble.members import (
    FeatureFactory,
    MemberConfig,
    build_member,
    has_item_content,
)
from tagrec_cli.models.ensemble.pruning import get_input_indices, prune_groups
from tagrec_cli.models.ensemble.reranker import (
    Reranker,
    TrainingBatch,
    add_hidden_units,
    average_rerankers,
    train_reranker,
)
from tagrec_cli.models.ensemble.second_stage import EnsembleComponents
from tagrec_cli.models.ensemble.training_data import build_training_batches, shuffle_queries
from tagrec_cli.models.ensemble.tuning import tune_member
from tagrec_cli.models.protocols import SupportsItemFoldIn, SupportsWarmStart
from tagrec_cli.models.ranking.base import RankingModel
from tagrec_cli.models.state import is_built_in
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Ints

MIN_POSITIVES = 30  # a network that is trained on fewer held-out items may invert the ranking
# The mean of networks from different initializations has a lower variance than one wider network.
NETWORK_COUNT = 3
ROUND_EDGES = (0, 0.15, 0.4, 1)  # as shares of the training queries
MAX_PRUNING_BATCHES = 48
SCORE_COMPRESSION = 0.5  # see `EnsembleComponents`


@dataclass(frozen=True)
class EnsembleConfig:
    """The members, the features and the hyperparameters of a Blend that is to be fitted."""

    members: list[MemberConfig]
    feature_factories: list[FeatureFactory]
    has_default_members: bool  # only those are tuned and pruned
    candidate_count: int | None  # per member; None for all items
    hidden_unit_count: int
    validation_share: float

    @property
    def popular_count(self) -> int:
        return self.candidate_count or 0


@dataclass(frozen=True)
class EnsembleSelection:
    """The unfitted members and the features that validation selected, and their reranker."""

    members: list[RankingModel]
    feature_factories: list[FeatureFactory]
    reranker: Reranker | None  # None if there is too little data to train one


def select_ensemble(
    config: EnsembleConfig, data: Dataset, seed: int, rng: np.random.Generator
) -> EnsembleSelection:
    """Fit the members on a validation split of `data`, train a reranker, and prune its inputs."""
    untrained = EnsembleSelection(
        list(map(build_member, config.members)), config.feature_factories, None
    )
    withholds_items = has_item_content(get_catalog(data)) or data.split_method == "cold_item"
    withholds_items &= all(isinstance(member, SupportsItemFoldIn) for member in untrained.members)
    can_extend_histories = all(map(_can_fold_in_users, untrained.members))
    folds = list(
        generate_folds(
            data, config.validation_share, seed, withholds_items, can_extend_histories, rng
        )
    )
    if sum(fold.count_positives() for fold in folds) < MIN_POSITIVES:
        return untrained

    member_configs, members = _fit_members(config, folds[0], seed)
    ensembles = [_build_components(config, members, folds[0])]
    earlier_config = replace(config, members=member_configs, has_default_members=False)
    for fold in folds[1:]:
        _, earlier_members = _fit_members(earlier_config, fold, seed)
        ensembles.append(_build_components(config, earlier_members, fold))
    features = ensembles[0].features
    reranker, batches = _train_in_rounds(folds, ensembles, config, rng)

    groups = compute_input_groups(len(members), features)
    kept_groups = _select_groups(config, members, features, groups, reranker, batches)
    member_indices = [group for group in kept_groups if group < len(members)]
    feature_indices = [group - len(members) for group in kept_groups if group >= len(members)]
    kept_prior = create_prior_reranker(
        [members[index] for index in member_indices], [features[index] for index in feature_indices]
    )
    input_indices = get_input_indices(groups, kept_groups)
    initial_rerankers = [
        add_hidden_units(kept_prior, config.hidden_unit_count, rng) for _ in range(NETWORK_COUNT)
    ]
    rerankers = []
    if len(kept_groups) == len(groups):
        rerankers.append(reranker)
        initial_rerankers.pop()
    else:
        batches = [batch.select_inputs(input_indices) for batch in batches]
    rerankers += threads.run_parallel(partial(train_reranker, batches=batches), initial_rerankers)
    return EnsembleSelection(
        [_prepare_refit(member_configs[index], members[index]) for index in member_indices],
        [config.feature_factories[index] for index in feature_indices],
        average_rerankers(rerankers),
    )


def _build_components(
    config: EnsembleConfig, members: list[RankingModel], fold: Fold
) -> EnsembleComponents:
    """Return `members`, which are fitted on `fold`, together with the features of that fold."""
    warm_data = get_warm_dataset(fold.train)
    features = [
        build_feature(get_catalog(warm_data), warm_data.feedback.interactions)
        for build_feature in config.feature_factories
    ]
    return EnsembleComponents(
        members,
        features,
        candidate_count=config.candidate_count,
        warm_item_count=len(warm_data.items),
        popular_count=config.popular_count,
        score_compression=SCORE_COMPRESSION,
    )


def _train_in_rounds(
    folds: list[Fold],
    ensembles: list[EnsembleComponents],
    config: EnsembleConfig,
    rng: np.random.Generator,
) -> tuple[Reranker, list[TrainingBatch]]:
    """Return a reranker over all inputs, and its batches, which each round adds queries to.

    A list has all of the hardest negatives but few of the others, so overrating those costs little.
    Each round therefore takes the negatives that are hardest for the previous round's reranker.
    """
    members = [ranker.model for ranker in ensembles[0].rankers]
    prior = create_prior_reranker(members, ensembles[0].features)
    reranker = prior
    batches: list[TrainingBatch] = []
    for start, stop in pairwise(ROUND_EDGES):
        for fold, components in zip(folds, ensembles, strict=True):
            for sample in fold.samples:
                indices = np.arange(int(start * len(sample)), int(stop * len(sample)))
                batches += build_training_batches(
                    sample, indices, fold.known_pairs, components, reranker, rng
                )
        if batches:
            batches = shuffle_queries(batches, rng)
            initial = add_hidden_units(prior, config.hidden_unit_count, rng)
            reranker = train_reranker(initial, batches)
    return reranker, batches


def _can_fold_in_users(member: RankingModel) -> bool:
    """Return whether `member` scores any history. A plug-in's `score` takes only user indices."""
    member_class = type(member)
    return (
        is_built_in(member_class)
        or member_class.compute_scores is Model.compute_scores
        or member_class.add_users is not Model.add_users
    )


def _fit_members(
    config: EnsembleConfig, fold: Fold, seed: int
) -> tuple[list[MemberConfig], list[RankingModel]]:
    """Fit the members on `fold`. The first default member of each model is tuned too."""
    keys = [member["model"] for member in config.members]
    main_sample = next((sample for sample in fold.samples if sample.is_main), None)

    def fit(member: MemberConfig) -> RankingModel:
        return build_member(member).fit(fold.train, seed)

    def fit_member(index: int) -> tuple[MemberConfig, RankingModel]:
        member = config.members[index]
        if config.has_default_members and main_sample and keys.index(keys[index]) == index:
            return tune_member(member, fit, main_sample)
        return member, fit(member)

    results = threads.run_parallel(fit_member, range(len(keys)))
    return [member for member, _ in results], [model for _, model in results]


def _prepare_refit(config: MemberConfig, validated: RankingModel) -> RankingModel:
    """Return the unfitted model of `config`, which may continue from its `validated` fit."""
    member = build_member(config)
    if isinstance(member, SupportsWarmStart):
        member.warm_start(validated)
    return member


def _select_groups(
    config: EnsembleConfig,
    members: list[RankingModel],
    features: Sequence[RerankerFeature],
    groups: list[Ints],
    reranker: Reranker,
    batches: list[TrainingBatch],
) -> list[int]:
    """Return the indices of the input groups to keep. The members' precede the features'."""
    # Cold-start queries need the first member, and each member that reads context or attributes.
    required_groups = {0}
    for index, member in enumerate(members):
        if not config.has_default_members or member.can_serve_cold_start():
            required_groups.add(index)
    for index, feature in enumerate(features, len(members)):
        if feature.is_required:
            required_groups.add(index)
    member_sizes = [member.count_parameters() for member in members]
    parameter_counts = np.array(member_sizes + [0] * len(features), float)
    batches = batches[:MAX_PRUNING_BATCHES]
    return prune_groups(reranker, batches, groups, parameter_counts, required_groups)


def compute_input_groups(member_count: int, features: Sequence[RerankerFeature]) -> list[Ints]:
    """Return the indices of the reranker inputs of each member, and then of each feature."""
    group_ends = np.cumsum([1] * member_count + [feature.input_count for feature in features])
    return np.split(np.arange(group_ends[-1]), group_ends[:-1])


def create_prior_reranker(
    members: Sequence[RankingModel], features: Sequence[RerankerFeature]
) -> Reranker:
    """Return the linear reranker that training starts from, and is regularized toward.

    It takes the members' mean, plus a fixed weight for each feature whose effect has the same sign
    for all users. Features of one class share that weight, since contexts are correlated.
    """
    weights = [1 / len(members)] * len(members)
    class_counts = Counter(map(type, features))
    for feature in features:
        prior_weights = feature.prior_weights or (0,) * feature.input_count
        weights += [weight / class_counts[type(feature)] for weight in prior_weights]
    weights.append(0)  # the bias
    return Reranker(np.array([weights], np.float32), np.ones(1, np.float32))
