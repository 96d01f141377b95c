"""EASE, a linear item-to-item autoencoder with a closed-form solution.

Z has a row for each user and each used tag, and a column for each item. With L the diagonal matrix
of the items' penalties and P = (Z'Z + L)^-1, the weights are B = I - P / diag(P). The inverse is
taken over the smaller dimension of the design matrix L^-1/2 Z'. If that is the users and tags (the
dual form), the Woodbury identity gives P from it.
"""

from functools import cached_property
from typing import Annotated

import numpy as np
from scipy import sparse

from tagrec_cli.data.delta import CatalogDelta
from tagrec_cli.data.queries import Queries
from tagrec_cli.kernels import matrices, sparse_products
from tagrec_cli.models import params
from tagrec_cli.models.ranking.ease_objective import (
    build_item_features,
    compute_mean_history_length,
    compute_penalties,
    compute_user_divisors,
)
from tagrec_cli.models.ranking.history import HistoryModel, define_exponent, define_value_power
from tagrec_cli.models.solvers.ridge_inverse import compute_leverages, compute_ridge_inverse
from tagrec_cli.models.state import Stored
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Sparse,
    convert_dense_to_csr,
    divide_rows,
    get_row_nonzeros,
    normalize_rows,
    replace_values,
    select_rows,
)
from tagrec_cli.support.errors import DivergedError, InputError
from tagrec_cli.support.messages import warn
from tagrec_cli.support.schema import Section


class EASE(HistoryModel):
    """A linear item-to-item autoencoder (Steck 2019), with tags as additional users.

    Each item's column is a ridge regression on all other columns. Let X be the confidence weights
    of the user-item pairs, T the items' tag weights, and h the mean number of items per user. Let
    a_u and n_i be 1 + the number of pairs of user u and of item i, each divided by its mean. The
    scores are X B, where B has a zero diagonal and minimizes

        sum_u a_u^-damping |X_u - X_u B|^2 + tag_weight h |T' - T' B|^2
        + sum_i lambda h n_i^popularity |B_i|^2.

    With `tag_weight`, `popularity`, `damping` and `value_power` at 0, this is plain EASE with an
    L2 penalty of lambda h.
    """

    key = "ease"

    class Params(Section):
        regularization: float = params.param(
            4.0,
            "The L2 penalty (lambda). It is multiplied by the mean number of items per user.",
            params.define_range(1, 30),
            ge=0.01,
            le=1e9,
        )
        tag_weight: float = params.param(
            0.5,
            "The weight of the tag loss, also multiplied by the mean number of items per user; "
            "0 ignores tags.",
            params.define_range(0.05, 3),
            requires="tags",
            ge=0,
            le=100,
        )
        max_tags: int | None = params.param(
            None,
            "The maximum number of tags to use. Those on the most items are kept.",
            requires="tags",
            ge=0,
        )
        popularity: float = define_exponent(
            0.4, "The exponent with which an item's penalty grows with its number of users."
        )
        damping: float = define_exponent(
            0.5, "The exponent with which a user's weight falls with their number of items."
        )
        value_power: float = define_value_power(0.2)
        max_gigabytes: float = params.param(
            4.0, "The memory limit for the dense matrix, in GB. Larger data is an error.", gt=0
        )

    # (G + I)^-1, where G is the Gram matrix of the design matrix over its smaller dimension.
    gram_inverse: Annotated[Floats, Stored("Gram size", "Gram size")]
    # L^-1/2 Z' in the dual form, and otherwise None.
    design_matrix: Annotated[Sparse | None, Stored("fitted items", "Gram size", optional=True)]
    # What each user's row of Z was divided by. None unless the dual form has the current histories.
    user_divisors: Annotated[Floats | None, Stored("users", optional=True)]
    sqrt_penalties: Annotated[Floats, Stored("fitted items")]  # diag(L^1/2)
    precision_diagonal: Annotated[Floats, Stored("fitted items")]  # diag(P)
    used_tags: Annotated[Ints, Stored("used tags")]
    tag_scale: Annotated[float, Stored()]  # the norm of an item's tag weights in Z

    def learn_item_weights(self) -> None:
        """Build the design matrix, invert its smaller Gram matrix, and compute diag(P)."""
        catalog = self.catalog
        mean_history_length = compute_mean_history_length(catalog)
        self.used_tags = self._select_tags()
        self.tag_scale = (self.params.tag_weight * mean_history_length) ** 0.5
        self._validate_memory()

        penalties = compute_penalties(catalog, self.params.regularization, self.params.popularity)
        self.sqrt_penalties = np.sqrt(penalties)
        user_divisors = compute_user_divisors(catalog, self.params.damping)
        design = self._build_design_matrix(user_divisors)

        if design.shape[0] <= design.shape[1]:
            self.design_matrix = None
            self.user_divisors = None
            self.gram_inverse = compute_ridge_inverse(design)
            diagonal = self.gram_inverse.diagonal()
        else:
            self.design_matrix = design
            self.user_divisors = user_divisors
            self.gram_inverse = compute_ridge_inverse(sparse.csr_array(design.T))
            diagonal = 1 - compute_leverages(design, self.gram_inverse)
        if not (diagonal > 0).all():
            raise DivergedError(
                "The fit of 'ease' lost numerical precision. Raise regularization, which is "
                f"{self.params.regularization:g}, or lower value_power, which is "
                f"{self.params.value_power:g}."
            )
        self.precision_diagonal = diagonal / penalties

    def add_items(self, items: Ints) -> None:
        """Do nothing: `score_histories` regresses a new item's tags on the trained items."""

    def refresh(self, delta: CatalogDelta, rng: np.random.Generator) -> None:
        """Keep B and apply it to the new histories, since updating it costs as much as a fit."""
        self.user_divisors = None
        if len(delta.new_items):
            warn(
                f"Until its next full fit, 'ease' scores the {len(delta.new_items):,} new items "
                "by their tags alone."
            )

    def score_query_histories(self, queries: Queries, items: Ints | None) -> Floats:
        """Score the histories of `queries`, with a fast path for those that are rows of Z.

        In the dual form such a history needs only its row of the inverse, since
        P Z' = L^-1 Z' inverse.
        """
        has_new_items = len(self.precision_diagonal) != len(self.catalog.items)
        if (
            self.user_divisors is None
            or queries.histories is not None
            or items is not None
            or has_new_items
        ):
            return super().score_query_histories(queries, items)
        dual_coefficients = (
            self.gram_inverse[queries.users] * self.user_divisors[queries.users, None]
        )
        scores = np.ascontiguousarray((self._dual_score_weights @ dual_coefficients.T).T)
        sparse_products.add_sparse_matrix(self.get_history_weights(queries), scores)
        return scores

    def score_histories(self, histories: Sparse, items: Ints | None) -> Floats:
        """Return `histories @ B`, where a new item's column regresses its tags on trained items."""
        trained_count = len(self.precision_diagonal)
        if histories.shape[1] == trained_count:
            return self._score_trained_items(histories, items)
        histories = histories[:, :trained_count]
        if items is not None and (items < trained_count).all():
            return self._score_trained_items(histories, items)
        product = self._multiply_by_precision(histories)
        trained_scores = histories - product / self.precision_diagonal
        tag_scores = product @ self._tag_features[:trained_count]
        new_scores = tag_scores @ self._tag_features[trained_count:].T
        scores = np.hstack([trained_scores, new_scores])
        return scores if items is None else scores[:, items]

    def explain_history(
        self, history_items: Ints, history_weights: Floats, item: int
    ) -> tuple[Floats, Floats]:
        """Split the score of `item` exactly: its column of B is linear in its users and tags."""
        trained_count = len(self.precision_diagonal)
        identity = sparse.eye_array(
            len(self.catalog.items), trained_count, dtype=np.float32, format="csr"
        )
        precision_rows = self._multiply_by_precision(identity[np.append(history_items, item)])
        history_rows = precision_rows[:-1]
        item_row = precision_rows[-1]
        if item < trained_count:
            item_weights = -history_rows[:, item] / self.precision_diagonal[item]
            history_rows += item_weights[:, None] * item_row  # P as it would be without `item`

        tag_columns, tag_values = get_row_nonzeros(self._tag_features, item)
        # The part of each history item's weight in B that is due to each tag of `item`.
        tag_terms = history_rows @ self._tag_features[:trained_count][:, tag_columns] * tag_values
        item_contributions = np.zeros(len(history_items))
        if item < trained_count:
            user_terms = item_weights + (history_items == item) - tag_terms.sum(axis=1)
            item_contributions = user_terms * history_weights

        tags, _ = get_row_nonzeros(self.catalog.item_tag_weights, item)
        tag_indices = np.searchsorted(tags, self.used_tags[tag_columns])
        tag_contributions = np.zeros(len(tags))
        tag_contributions[tag_indices] = history_weights @ tag_terms
        return item_contributions, tag_contributions

    def _select_tags(self) -> Ints:
        """Return the sorted indices of the `max_tags` tags that are assigned to the most items."""
        max_tags = self.params.max_tags if self.params.tag_weight else 0
        item_counts = np.bincount(self.catalog.item_tags.indices)
        top_tags = np.argsort(-item_counts, kind="stable")[:max_tags]
        return np.sort(top_tags[item_counts[top_tags] > 0])

    def _validate_memory(self) -> None:
        """Raise InputError if the dense inverse would exceed `max_gigabytes`."""
        item_count = len(self.catalog.items)
        size = min(item_count, len(self.catalog.users) + len(self.used_tags))
        gigabytes = 4 * size**2 / 1e9
        if gigabytes > self.params.max_gigabytes:
            raise InputError(
                f"'ease' on {item_count:,} items needs a dense {size:,} by {size:,} matrix: "
                f"{gigabytes:,.1f} GB of memory, and its max_gigabytes is "
                f"{self.params.max_gigabytes:g}. Use 'sparse_ease', 'blend' or 'itemknn', which "
                "have no size limit, or drop rare items with filter.min_item."
            )

    def _build_design_matrix(self, user_divisors: Floats) -> Sparse:
        """Return L^-1/2 Z', with shape (item_count, user_count + len(used_tags))."""
        features = build_item_features(
            self.catalog, self.params.value_power, user_divisors, self._tag_features
        )
        return divide_rows(features, self.sqrt_penalties)

    def _score_trained_items(self, histories: Sparse, items: Ints | None) -> Floats:
        """Return `histories @ B` in the columns `items`, or in those of all trained items."""
        scores = self._multiply_by_precision(histories, items)
        scores *= select_rows(self._column_scales, items)
        _add_columns(histories, items, scores)
        return scores

    def _multiply_by_precision(self, rows: Sparse, items: Ints | None = None) -> Floats:
        """Return `rows @ P` in the columns `items`, or in those of all trained items."""
        scaled = replace_values(rows, rows.data / self.sqrt_penalties.take(rows.indices))
        if self.design_matrix is None:
            product = _multiply_by_columns(scaled, self.gram_inverse, items)
        else:
            projected = matrices.multiply_to_dense(scaled, self.design_matrix)
            if len(projected) == 1:
                # A batch amortizes reading the whole inverse. One query reads only the rows needed.
                dual_coefficients = matrices.multiply_to_dense(
                    convert_dense_to_csr(projected), self.gram_inverse
                )
            else:
                dual_coefficients = projected @ self.gram_inverse
            item_rows = select_rows(self.design_matrix, items)
            product = np.ascontiguousarray(-(item_rows @ dual_coefficients.T).T)
            _add_columns(scaled, items, product)
        product /= select_rows(self.sqrt_penalties, items)
        return product

    @cached_property
    def _tag_features(self) -> Sparse:
        """The tag columns of Z', with shape (item_count, len(used_tags))."""
        return normalize_rows(self.catalog.item_tag_weights[:, self.used_tags]) * self.tag_scale

    @cached_property
    def _column_scales(self) -> Floats:
        """-1 / diag(P)."""
        return -1 / self.precision_diagonal

    @cached_property
    def _dual_score_weights(self) -> Sparse:
        """-L^-1 Z' / diag(P), which maps a user's dual coefficients to item scores."""
        assert self.design_matrix is not None
        return divide_rows(self.design_matrix, -self.precision_diagonal * self.sqrt_penalties)


def _add_columns(rows: Sparse, columns: Ints | None, out: Floats) -> None:
    """Add `rows[:, columns]`, or all of `rows`, to `out`."""
    if columns is None:
        sparse_products.add_sparse_matrix(rows, out)
    else:
        out += rows[:, columns].toarray()


def _multiply_by_columns(rows: Sparse, matrix: Floats, columns: Ints | None) -> Floats:
    """Return `rows @ matrix[:, columns]`, reading only the entries of `matrix` that it needs."""
    if columns is None:
        return matrices.multiply_to_dense(rows, matrix)
    used_indices, compact_indices = np.unique(rows.indices, return_inverse=True)
    compact_shape = (rows.shape[0], len(used_indices))
    compact_rows = sparse.csr_array((rows.data, compact_indices, rows.indptr), compact_shape)
    return compact_rows @ matrix[np.ix_(used_indices, columns)]
