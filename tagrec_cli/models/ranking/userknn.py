"""User-based k-nearest-neighbor collaborative filtering."""

from functools import cached_property
from typing import Annotated

import numpy as np
from scipy import sparse

from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.delta import CatalogDelta
from tagrec_cli.data.queries import NEW_USER, Queries
from tagrec_cli.kernels import matrices
from tagrec_cli.models import params
from tagrec_cli.models.protocols import Explanation
from tagrec_cli.models.ranking.base import RankingModel
from tagrec_cli.models.scoring import score_pairs_in_batches
from tagrec_cli.models.solvers.neighbors import find_nearest_neighbors, find_neighbors_of_rows
from tagrec_cli.models.solvers.sparse_search import compute_product_entries
from tagrec_cli.models.state import Stored
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Sparse,
    binarize_matrix,
    build_fixed_width_csr,
    normalize_rows,
    pad_columns,
    take_rows,
)
from tagrec_cli.support.schema import Section


class UserKNN(RankingModel):
    """User-based k-nearest neighbors, by the cosine similarity of the users' histories.

    With X equal to 1 for a positive user-item pair and 0 otherwise,

        score(u, j) = sum over the neighbors v of u of cos(X_u, X_v) X_vj,

    where the neighbors are the `neighbours` other users with the highest cosine.
    """

    key = "userknn"

    class Params(Section):
        neighbours: int = params.param(
            50, "The number of nearest neighbors per user.", [20, 50, 100, 200], ge=1, le=2000
        )

    similarities: Annotated[Sparse, Stored("users", "users")]  # from each user to their neighbors

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        user_vectors = normalize_rows(binarize_matrix(self.catalog.seen))
        self.similarities = find_nearest_neighbors(user_vectors, self.params.neighbours)

    def refresh(self, delta: CatalogDelta, rng: np.random.Generator) -> None:
        """Recompute the neighbors of the changed users.

        The other users keep their neighbors, whose new interactions affect the scores immediately.
        """
        all_users = np.arange(len(self.catalog.users))
        changed_users = delta.changed_users
        new_rows = find_neighbors_of_rows(
            changed_users, normalize_rows(self._positives), all_users, self.params.neighbours
        )
        old_rows = pad_columns(self.similarities, len(all_users))
        row_indices = all_users.copy()
        row_indices[changed_users] = len(delta.before.users) + np.arange(len(changed_users))
        self.similarities = sparse.vstack([old_rows, new_rows], format="csr")[row_indices]

    def add_items(self, items: Ints) -> None:
        """Do nothing: no neighbor has an interaction with `items`, so they score 0."""

    def score_items(self, queries: Queries, items: Ints | None = None) -> Floats:
        scores = matrices.multiply_to_dense(self._find_neighbors(queries), self._positives)
        return scores if items is None else scores[:, items]

    def score_pairs(self, queries: Queries, query_indices: Ints, items: Ints) -> Floats:
        return score_pairs_in_batches(self._score_batch_pairs, queries, query_indices, items)

    def explain_query(self, query: Queries, items: Ints) -> list[Explanation]:
        """Split each score exactly among the history items, since a cosine is a sum over items."""
        history = normalize_rows(query.positives)
        neighbors = self._find_neighbors(query).indices
        history_to_neighbors = self._normalized_transpose[history.indices][:, neighbors]
        neighbors_to_items = self._positives[neighbors][:, items]
        history_to_items = (history_to_neighbors @ neighbors_to_items).toarray()
        history_items = history.indices.tolist()
        explanations = []
        for column in history_to_items.T:
            contributions = (history.data * column).tolist()
            explanations.append(Explanation(dict(zip(history_items, contributions, strict=True))))
        return explanations

    def _score_batch_pairs(self, batch: Queries, rows: Ints, items: Ints) -> Floats:
        return compute_product_entries(self._find_neighbors(batch), self._positives, rows, items)

    def _find_neighbors(self, queries: Queries) -> Sparse:
        """Return the cosines of each query's neighbors, with shape (query_count, user_count)."""
        if queries.histories is None:
            return take_rows(self.similarities, queries.users)
        histories = normalize_rows(queries.positives)
        cosines = matrices.multiply_to_dense(histories, self._normalized_transpose)
        known_rows = (queries.users != NEW_USER).nonzero()[0]
        cosines[known_rows, queries.users[known_rows]] = 0  # a user is not their own neighbor
        neighbors = matrices.find_top_columns(cosines, self.params.neighbours)
        neighbors.sort()
        rows = np.arange(len(neighbors))[:, None]
        return build_fixed_width_csr(neighbors, cosines[rows, neighbors], cosines.shape[1])

    @cached_property
    def _positives(self) -> Sparse:
        """The user-item matrix X of positives, with shape (user_count, item_count)."""
        return binarize_matrix(self.catalog.seen)

    @cached_property
    def _normalized_transpose(self) -> Sparse:
        """X with L2-normalized rows, transposed to shape (item_count, user_count)."""
        return sparse.csr_array(normalize_rows(self._positives).T)
