"""Selecting the main hyperparameters of Blend's default members on its validation split."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tagrec_cli.data.interactions import find_stored_entries
from tagrec_cli.models.ensemble.members import MemberConfig, build_member
from tagrec_cli.models.ensemble.training_queries import QuerySample
from tagrec_cli.models.ranking.base import RankingModel
from tagrec_cli.retrieval.ranker import Ranker
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Floats, get_row_lengths

MIN_QUERIES = 300  # fewer cannot tell two settings apart
MAX_QUERIES = 2000
MAX_PAIRS_FOR_REFITS = 3_000_000
TOP_K = 20
MIN_GAIN = 2  # in standard errors of the paired difference


@dataclass(frozen=True)
class SearchStep:
    """A hyperparameter to search, by multiplying it up to `count` times by one of `factors`."""

    name: str
    factors: tuple[float, ...]
    count: int = 2
    is_cheap: bool = False  # whether a variant reuses most of the previous fit
    needs_tags: bool = False


# The fewer interactions an item has, the more its tags should weigh.
SEARCH_STEPS = {
    "balanced_mf": [
        SearchStep("tag_weight", (2.5, 0.4), needs_tags=True),
        SearchStep("regularization", (1 / 1.3, 1.3)),
    ],
    "ease": [SearchStep("regularization", (2.5, 0.4))],
    "graph_filter": [
        SearchStep("popularity", (1.4, 1 / 1.4), is_cheap=True),
        SearchStep("similarity_power", (1.3, 1 / 1.3), is_cheap=True),
    ],
    "itemknn": [SearchStep("tag_share", (2,), needs_tags=True)],
    "sparse_ease": [
        SearchStep("tag_weight", (4,), needs_tags=True),
        SearchStep("discount", (2, 0.5), is_cheap=True),
        SearchStep("regularization", (3, 1 / 3), count=1),
    ],
}


def tune_member(
    config: MemberConfig, fit: Callable[[MemberConfig], RankingModel], sample: QuerySample
) -> tuple[MemberConfig, RankingModel]:
    """Return the best variant of `config` that a coordinate search finds, and its fitted model.

    A step is taken only if it raises the NDCG on `sample` by more than the noise.
    """
    model = fit(config)
    steps = SEARCH_STEPS.get(config["model"], [])
    steps = [step for step in steps if model.catalog.item_tags.nnz or not step.needs_tags]
    if model.catalog.seen.nnz > MAX_PAIRS_FOR_REFITS:
        steps = [step for step in steps if step.is_cheap]
    if not steps or len(sample) * sample.weight < MIN_QUERIES:
        return config, model
    ndcgs = _compute_ndcgs(model, sample)
    for step in steps:
        for factor in step.factors:
            initial_config = config
            for _ in range(step.count):
                value = getattr(build_member(config).params, step.name) * factor
                if not value:
                    break
                variant = config | {step.name: float(f"{value:.3g}")}
                variant_model = fit(variant)
                variant_ndcgs = _compute_ndcgs(variant_model, sample)
                gains = variant_ndcgs - ndcgs
                if gains.mean() <= MIN_GAIN * gains.std() / np.sqrt(len(gains) * sample.weight):
                    break
                config = variant
                model = variant_model
                ndcgs = variant_ndcgs
            if config is not initial_config:
                break
    return config, model


def _compute_ndcgs(model: RankingModel, sample: QuerySample) -> Floats:
    """Return the NDCG@TOP_K of `model` for the first MAX_QUERIES queries of `sample`."""
    ranker = Ranker(model).restrict_items(sample.is_rankable)
    discounts = 1 / np.log2(np.arange(TOP_K) + 2)

    def compute_batch_ndcgs(batch: slice) -> Floats:
        indices = np.arange(batch.start, batch.stop)
        items, _ = ranker.find_top_k(sample.build_queries(indices), TOP_K)
        positives = sample.positives[batch]
        rows = np.arange(len(items)).repeat(items.shape[1])
        is_hit = find_stored_entries(positives, rows, items.ravel()).reshape(items.shape)
        ideal_gains = discounts.cumsum().take(get_row_lengths(positives) - 1, mode="clip")
        return is_hit @ discounts[: items.shape[1]] / ideal_gains

    batches = threads.make_slices(min(len(sample), MAX_QUERIES), ranker.get_batch_size(TOP_K))
    return np.concatenate(threads.run_parallel(compute_batch_ndcgs, batches))
