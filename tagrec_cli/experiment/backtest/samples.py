"""Sample recommendations, for users who are drawn without regard to any model's results."""

from dataclasses import dataclass

import numpy as np

from tagrec_cli.data.ablation import Ablation
from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.splits import Split
from tagrec_cli.evaluation.recommendations import Recommendations
from tagrec_cli.models import Model
from tagrec_cli.support.archive import storable
from tagrec_cli.support.arrays import Ints

SAMPLE_USER_COUNT = 5
SAMPLE_LIST_LENGTH = 10


@storable("tagrec.sample")
@dataclass(frozen=True)
class Sample:
    """One test query with a model's recommendations. Each list has the ids of its first items."""

    user: str
    history: list[str]  # the latest first
    history_count: int
    recommended: list[str]
    ground_truth: list[str]  # those among `recommended` first
    ground_truth_count: int
    names: dict[str, str]  # by id, for the listed items that have a name


def draw_samples(
    model: Model, split: Split, ablation: Ablation, data: Dataset, seed: int
) -> list[Sample]:
    """Return the samples of `model` on `split`. `data` has the names of all items."""
    recommendations = Recommendations(model, split, ablation)
    test_queries = split.test_queries
    samples = []
    for query_index in _draw_queries(split, seed):
        batch = slice(query_index, query_index + 1)
        queries = recommendations.build_queries(batch)
        (recommended,) = recommendations.find_top_k(batch, queries, SAMPLE_LIST_LENGTH)
        recommended = recommended[recommended >= 0]
        history = _list_history(split, query_index)
        ground_truth = test_queries.ground_truth[batch].indices
        ground_truth = ground_truth[np.argsort(~np.isin(ground_truth, recommended), kind="stable")]
        history_ids, recommended_ids, ground_truth_ids = (
            split.items[items[:SAMPLE_LIST_LENGTH]].tolist()
            for items in (history, recommended, ground_truth)
        )
        sample = Sample(
            user=str(split.users[test_queries.user[query_index]]),
            history=history_ids,
            history_count=len(history),
            recommended=recommended_ids,
            ground_truth=ground_truth_ids,
            ground_truth_count=len(ground_truth),
            names=_find_names(data, [*history_ids, *recommended_ids, *ground_truth_ids]),
        )
        samples.append(sample)
    return samples


def _draw_queries(split: Split, seed: int) -> list[int]:
    """Draw one query each of a few users. Users without a history fill in only if needed."""
    rng = np.random.default_rng(seed)
    query_users = split.test_queries.user
    users = rng.permutation(np.unique(query_users))
    if not split.train.predicts_next_item:  # otherwise every query has its session as history
        user_counts = np.pad(split.catalog.user_counts, (0, len(split.train.cold_users)))
        users = users[np.argsort(user_counts[users] == 0, kind="stable")]
    return [
        int(rng.choice(np.flatnonzero(query_users == user))) for user in users[:SAMPLE_USER_COUNT]
    ]


def _list_history(split: Split, query_index: int) -> Ints:
    """Return the distinct items that precede a query, the latest first."""
    rows = split.train.rows
    rows = rows.take(rows.user == split.test_queries.user[query_index])
    for ranges in split.test_queries.histories:
        indices = np.arange(ranges.starts[query_index], ranges.stops[query_index])
        rows = rows.concatenate(ranges.rows.take(indices))
    assert rows.time is not None
    items = rows.item[np.argsort(-rows.time, kind="stable")]
    return items[np.sort(np.unique(items, return_index=True)[1])]


def _find_names(data: Dataset, item_ids: list[str]) -> dict[str, str]:
    if data.item_names is None:
        return {}
    names = data.item_names[data.items.searchsorted(np.array(item_ids, object))]
    return {item_id: str(name) for item_id, name in zip(item_ids, names, strict=True) if name}
