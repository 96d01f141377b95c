"""Training queries for Blend's reranker that give part of a basket and ask for the rest."""

from collections.abc import Iterator

import numpy as np

from tagrec_cli.data.availability import find_available_rows, get_availability_times
from tagrec_cli.data.catalog import Catalog, get_catalog
from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.histories import append_basket
from tagrec_cli.data.interactions import Interactions
from tagrec_cli.data.queries import NEW_USER, Queries
from tagrec_cli.models.ensemble.training_queries import QuerySample
from tagrec_cli.models.ensemble.validation import ValidationSplits
from tagrec_cli.support.arrays import (
    Ints,
    Mask,
    Sparse,
    binarize_matrix,
    build_csr_from_coo,
    find_group_representatives,
    get_row_indices,
    get_row_lengths,
    normalize_rows,
    replace_values,
)

MAX_BASKET_QUERIES = 6000  # of anonymous visitors; known users get half as many
GIVEN_COUNTS = (1, 1, 1, 2, 2, 3, 5)  # of the items that a simulated request names
# A complement is a more useful recommendation than a staple, which is bought whatever else the
# basket holds, or a variant of the basket's own items. Those two weigh less as positives.
STAPLE_EXPONENT = 0.2  # of an item's user count; in a cart, a staple is still a useful reminder
SINGLE_ITEM_STAPLE_EXPONENT = 0.55  # on a product page
MAX_WEIGHT = 5  # relative to the mean, since rare items are noisy
VARIANT_DISCOUNT = 0.9  # for an item with the same content as the basket
VARIANT_EXPONENT = 4  # of the cosine between their contents


def sample_basket_queries(
    splits: ValidationSplits, rng: np.random.Generator
) -> Iterator[QuerySample]:
    """Yield a sample of anonymous basket requests, and one of known users' requests."""
    train = splits.warm.train
    catalog = get_catalog(train)
    rows = splits.held_out_positives
    rows = rows.filter_rows(splits.is_warm_item[rows.item] & find_available_rows(train, rows))
    if not len(rows):
        return
    basket_indices = np.unique(rows.compute_session_indices(), return_inverse=True)[1]
    first_rows = rows.take(find_group_representatives(basket_indices))
    shape = len(first_rows), len(catalog.items)
    baskets = build_csr_from_coo(basket_indices, rows.item, np.ones(len(rows)), shape)
    has_rest = get_row_lengths(baskets) > 1
    has_known_user = (first_rows.user < len(catalog.users)) & (rows.session is not None)
    for is_eligible, is_anonymous in ((has_rest, True), (has_rest & has_known_user, False)):
        max_count = MAX_BASKET_QUERIES if is_anonymous else MAX_BASKET_QUERIES // 2
        selected = rng.permutation(np.flatnonzero(is_eligible))[:max_count]
        if len(selected):
            given, rest = _split_baskets(baskets[selected], rng)
            yield _create_sample(
                train, first_rows.take(selected), given, rest, splits.is_warm_item, is_anonymous
            )


def _split_baskets(baskets: Sparse, rng: np.random.Generator) -> tuple[Sparse, Sparse]:
    """Return a few random items of each row of `baskets`, and the others. Neither is empty."""
    rows = get_row_indices(baskets)
    items = baskets.indices[np.lexsort([rng.random(len(rows)), rows])]
    lengths = get_row_lengths(baskets)
    given_counts = np.minimum(rng.choice(GIVEN_COUNTS, len(lengths)), lengths - 1)
    is_given = np.arange(len(rows)) - baskets.indptr[rows] < given_counts[rows]

    def build_part(mask: Mask) -> Sparse:
        return build_csr_from_coo(rows[mask], items[mask], np.ones(mask.sum()), baskets.shape)

    return build_part(is_given), build_part(~is_given)


def _create_sample(
    train: Dataset,
    first_rows: Interactions,
    given: Sparse,
    rest: Sparse,
    is_rankable: Mask,
    is_anonymous: bool,
) -> QuerySample:
    """Return the queries for the baskets of `first_rows`, except those without a candidate left."""
    catalog = get_catalog(train)
    users = np.full(len(first_rows), NEW_USER) if is_anonymous else first_rows.user
    if not is_anonymous:
        rest = rest - rest.multiply(binarize_matrix(catalog.excluded[users]))
        rest.eliminate_zeros()
    kept = np.flatnonzero(get_row_lengths(rest))

    def build_queries(indices: Ints) -> Queries:
        rows = first_rows.take(kept[indices])
        availability_times = get_availability_times(train, rows)
        queries = Queries.from_users(
            catalog, users[kept[indices]], rows.context, rows.time, availability_times
        )
        return append_basket(queries, given[kept[indices]].sorted_indices())

    return QuerySample(
        name="anonymous_basket" if is_anonymous else "basket",
        users=first_rows.user[kept],
        positives=_weight_positives(catalog, given[kept], rest[kept].sorted_indices()),
        is_rankable=is_rankable,
        build_queries=build_queries,
        is_main=False,
    )


def _weight_positives(catalog: Catalog, given: Sparse, rest: Sparse) -> Sparse:
    """Return `rest` with the weight of each item as a recommendation for its row of `given`."""
    if not rest.nnz:
        return rest
    contents = catalog.item_tag_weights if catalog.item_tags.nnz else catalog.item_attributes
    contents = normalize_rows(contents)
    profiles = normalize_rows(given @ contents)
    rows = get_row_indices(rest)
    cosines = profiles[rows].multiply(contents[rest.indices]).sum(axis=1)
    is_single = (get_row_lengths(given) == 1)[rows]
    exponents = np.where(is_single, SINGLE_ITEM_STAPLE_EXPONENT, STAPLE_EXPONENT)
    counts = 1 + catalog.item_counts[rest.indices]
    weights = (counts / np.median(counts)) ** -exponents
    weights *= 1 - VARIANT_DISCOUNT * cosines**VARIANT_EXPONENT
    weights = np.minimum(weights / weights.mean(), MAX_WEIGHT)
    return replace_values(rest, weights.astype(np.float32))
