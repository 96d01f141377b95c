"""Nearest-neighbor search among a model's items, users or tags, by cosine similarity."""

import time
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.ids import normalize_tag
from tagrec_cli.kernels import matrices
from tagrec_cli.models import Model
from tagrec_cli.models.protocols import SupportsEmbeddings
from tagrec_cli.models.solvers.neighbors import find_neighbors_of_rows
from tagrec_cli.retrieval.ranker import Ranker
from tagrec_cli.retrieval.retrievers import TopK
from tagrec_cli.retrieval.vector_index import VectorIndex
from tagrec_cli.serving.errors import RequestError
from tagrec_cli.serving.lookup import resolve_ids
from tagrec_cli.serving.quotas import Quotas
from tagrec_cli.serving.rules import ItemRules
from tagrec_cli.serving.top_k import MAX_BATCH_ROWS, Columns, TopKBatch
from tagrec_cli.support import progress, threads
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Mask,
    Sparse,
    binarize_matrix,
    get_row_indices,
    mask_rows,
    normalize_rows,
)
from tagrec_cli.support.cache import Cache
from tagrec_cli.support.errors import validate_integer
from tagrec_cli.support.messages import warn

QUERIES_PER_BLOCK = 256
MAX_DIRECT_QUERIES = 16  # whose sparse cosines with all rows are computed at once
TAG_WEIGHT = 0.2  # the weight of tags, against interactions, in a sparse cosine, as in itemknn


def iter_similar(
    ranker: Ranker,
    searches: Cache,
    entity_type: str,
    ids: Sequence[str] | None,
    n: int,
    rules: ItemRules,
) -> Iterator[Columns]:
    """Yield the rows of `Recommender.similar`, for `ids` or else for all of `entity_type`.

    `searches` caches a `SimilaritySearch` for each entity type.
    """
    catalog = ranker.model.catalog
    n = validate_integer("n", n, 1)
    query_column = entity_type
    if entity_type == "tag" and ids is not None:
        ids = [normalize_tag(tag) for tag in ids]
    if entity_type == "tag" and catalog.target == "tag":  # such a model stores tags as items
        entity_type = "item"
    all_ids = catalog.get_id_index(entity_type).ids
    if entity_type == "tag":  # embedding terms are neither queries nor neighbors
        all_ids = all_ids[: catalog.get_tag_range("word").stop]
    if entity_type == "tag" and not len(all_ids):
        raise RequestError("This model has no tags. Train one on data with tags.", "tags")
    if ids is None:
        count = catalog.plain_tag_count if entity_type == "tag" else 0
        entities: Ints = np.arange(count or len(all_ids), dtype=np.int32)
    else:
        entities = resolve_ids(entity_type, ids, catalog, field=f"{query_column}s")
    if entity_type == "user":  # a split's cold-start users have no rows to compare
        searchable_rows = np.flatnonzero(entities < len(catalog.users))
    else:
        searchable_rows = np.arange(len(entities))

    allowed, quotas = _resolve_rules(ranker, entity_type, rules)
    if entity_type == "tag" and catalog.content_encoder.term_count:
        allowed = _mark_same_tag_kinds(catalog, entities)
    search = searches.get(entity_type, SimilaritySearch, ranker.model, entity_type)
    has_neighbors = np.zeros(len(entities), bool)
    for batch in search.iter_neighbors(entities[searchable_rows], n, allowed, quotas):
        rows = searchable_rows[batch.query_index]
        has_neighbors[rows] = True
        columns: Columns = {
            query_column: all_ids[entities[rows]],
            "rank": batch.rank,
            "similar": all_ids[batch.item],
            "score": batch.score,
        }
        if entity_type == "item" and catalog.item_names is not None:
            columns["name"] = catalog.item_names[batch.item]
        yield columns
    if not has_neighbors.all():
        isolated_ids = all_ids[entities[~has_neighbors]]
        restriction = " within the rules" if rules.list_fields() else ""
        warn(
            f"The model has no neighbors{restriction} for {len(isolated_ids):,} of the "
            f"{query_column}s, such as {isolated_ids[0]!r}."
        )


def _mark_same_tag_kinds(catalog: Catalog, tags: Ints) -> Mask:
    """Mark the plain tags if `tags` has one, and the words if it has one."""
    is_marked = np.zeros(len(catalog.tags), bool)
    for kind in set(map(catalog.get_tag_kind, tags.tolist())):
        is_marked[catalog.get_tag_range(kind)] = True
    return is_marked


def _resolve_rules(
    ranker: Ranker, entity_type: str, rules: ItemRules
) -> tuple[Mask | None, Quotas | None]:
    """Return the mask of the entities that may be neighbors, or None for all, and the quotas."""
    if entity_type == "item":
        catalog = ranker.model.catalog
        is_available = ranker.find_available_items(time.time())
        return rules.filter_items(is_available, catalog), rules.build_quotas(catalog)
    if fields := rules.list_fields():
        raise RequestError(
            f"The rule '{fields[0]}' applies to similar items, not to similar {entity_type}s.",
            fields[0],
        )
    return None, None


class SimilaritySearch:
    """Compares the model's embeddings of `entity_type` or, if it has none, its training data."""

    def __init__(self, model: Model, entity_type: str) -> None:
        self.catalog = model.catalog
        self.entity_type = entity_type
        self.embeddings: Floats | None = None
        if isinstance(model, SupportsEmbeddings):
            self.embeddings = model.get_similarity_embeddings().get(entity_type)

    def iter_neighbors(
        self, entities: Ints, k: int, allowed: Mask | None = None, quotas: Quotas | None = None
    ) -> Iterator[TopKBatch]:
        """Yield the `k` nearest `allowed` neighbors of each of `entities`, in batches."""
        k = min(k, len(self.catalog.get_id_index(self.entity_type)))
        batch_size = max(MAX_BATCH_ROWS // k, 1)
        with progress.create_bar("Searching", len(entities), self.entity_type) as bar:
            for batch in threads.make_slices(len(entities), batch_size):
                neighbors, cosines = self._find_top_k(entities[batch], k, allowed, quotas)
                rows, columns = np.nonzero(neighbors >= 0)
                yield TopKBatch(
                    batch.start + rows,
                    columns + 1,
                    neighbors[rows, columns],
                    cosines[rows, columns],
                )
                bar.update(batch.stop - batch.start)

    def _find_top_k(
        self, entities: Ints, k: int, allowed: Mask | None, quotas: Quotas | None
    ) -> TopK:
        """Return the neighbors of `entities` and their cosines. No entity is its own neighbor."""
        search = self._search_sparse_rows if self.embeddings is None else self._search_embeddings
        if quotas is None:
            return search(entities, k, allowed)

        def retrieve(rows: Ints, count: int, remaining: Mask | None) -> TopK:
            return search(entities[rows], count, remaining)

        return quotas.find_top_k(retrieve, len(entities), k, allowed)

    def _search_embeddings(self, entities: Ints, k: int, allowed: Mask | None) -> TopK:
        """Find neighbors by their embeddings. A zero vector neither has nor is a neighbor."""
        unit_vectors, index, self_pairs, is_nonzero = self._embedding_index
        k = min(k, len(unit_vectors))
        is_candidate = is_nonzero if allowed is None else is_nonzero & allowed[: len(is_nonzero)]

        def search_block(block: slice) -> TopK:
            rows = entities[block]
            return index.find_top_k(
                unit_vectors[rows], k, self._all_entities, self_pairs, rows, is_candidate
            )

        blocks = threads.make_slices(len(entities), QUERIES_PER_BLOCK)
        block_results = threads.run_parallel(search_block, blocks)
        neighbors, cosines = map(np.concatenate, zip(*block_results, strict=True))
        neighbors[~is_nonzero[entities]] = -1
        return neighbors, cosines

    def _search_sparse_rows(self, entities: Ints, k: int, allowed: Mask | None) -> TopK:
        """Find neighbors by their interactions and tags. Only a positive cosine counts."""
        if len(entities) <= MAX_DIRECT_QUERIES:
            # A batch search would first spend a pass over all rows on building its index.
            all_cosines = (self._sparse_rows[entities] @ self._sparse_columns).toarray()
            all_cosines[np.arange(len(entities)), entities] = 0
            if allowed is not None:
                all_cosines *= allowed
            neighbors = matrices.find_top_columns(all_cosines, k)
            cosines = np.take_along_axis(all_cosines, neighbors, axis=1)
            return np.where(cosines > 0, neighbors, -1), cosines

        candidates = self._all_entities if allowed is None else np.flatnonzero(allowed)
        matrix = find_neighbors_of_rows(entities, self._sparse_rows, candidates, k)
        rows = get_row_indices(matrix)
        order = np.lexsort([matrix.indices, -matrix.data, rows])
        columns = np.arange(len(rows)) - matrix.indptr[rows]
        neighbors = np.full((len(entities), k), -1, np.int32)
        cosines = np.zeros((len(entities), k), np.float32)
        neighbors[rows, columns] = matrix.indices[order]
        cosines[rows, columns] = matrix.data[order]
        return neighbors, cosines

    @cached_property
    def _all_entities(self) -> Ints:
        matrix = self._sparse_rows if self.embeddings is None else self.embeddings
        return np.arange(matrix.shape[0], dtype=np.int32)

    @cached_property
    def _embedding_index(self) -> tuple[Floats, VectorIndex, Sparse, Mask]:
        """The unit vectors, their index, a matrix of the self-pairs, and the nonzero vectors."""
        assert self.embeddings is not None
        norms = np.linalg.norm(self.embeddings, axis=1, keepdims=True)
        unit_vectors = np.zeros_like(self.embeddings)
        np.divide(self.embeddings, norms, out=unit_vectors, where=norms > 0)
        self_pairs = sparse.eye_array(len(unit_vectors), dtype=np.float32, format="csr")
        return unit_vectors, VectorIndex(unit_vectors), self_pairs, norms[:, 0] > 0

    @cached_property
    def _sparse_columns(self) -> Sparse:
        return sparse.csr_array(self._sparse_rows.T)

    @cached_property
    def _sparse_rows(self) -> Sparse:
        return _build_sparse_rows(self.catalog, self.entity_type)


def _build_sparse_rows(catalog: Catalog, entity_type: str) -> Sparse:
    """Return a row for each entity of `entity_type`, with unit norm unless it is an unsold item.

    The columns are the items for a tag, the users and tags for an item, and the items and tags for
    a user.
    """
    if entity_type == "tag":
        return normalize_rows(catalog.items_by_tag)
    if entity_type == "user":
        positives = catalog.seen
        tag_weights = catalog.user_tag_weights
    else:
        positives = sparse.csr_array(catalog.seen.T)
        tag_weights = catalog.item_tag_weights
    interaction_columns = normalize_rows(binarize_matrix(positives)) * (1 - TAG_WEIGHT) ** 0.5
    tag_columns = tag_weights * TAG_WEIGHT**0.5
    rows = sparse.hstack([interaction_columns, tag_columns], format="csr")
    if entity_type == "user":
        return normalize_rows(rows)
    # An unsold item's users are unknown. At unit norm, it would outrank sold items with equal tags.
    is_sold = catalog.item_counts > 0
    return normalize_rows(mask_rows(rows, is_sold)) + mask_rows(rows, ~is_sold)
