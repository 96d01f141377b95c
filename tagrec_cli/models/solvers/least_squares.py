"""Weighted alternating least squares (ALS), the solver of all ALS models.

The embeddings of users, items and tags share one matrix. An objective is a list of loss terms, each
a weighted squared error over all entries of a sparse matrix. The missing entries contribute through
a Gram matrix, so the cost is proportional to the nonzeros.

No objective changes when all embeddings are rotated together. Before each solve they are therefore
rotated to make the Gram matrix diagonal, which makes it cheap to apply and a good preconditioner.
If the rows to solve are a small fraction of all embeddings, their steps are rotated instead.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from tagrec_cli.kernels import als, matrices
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Sparse,
    broadcast_to_nonzeros,
    build_csr_row,
    get_row_nonzeros,
    replace_values,
    select_rows,
)

EntityType = Literal["user", "item", "tag"]
ENTITY_TYPES: tuple[EntityType, ...] = ("user", "item", "tag")
ROTATION_COST = 8  # of rotating one step of one row and back, relative to rotating one embedding


class GaussianPrior(NamedTuple):
    """A Gaussian prior on each row x, as the penalty `precision |x|^2 - 2 weighted_mean . x`."""

    precision: Floats  # shape (row_count,)
    weighted_mean: Floats  # the mean times the precision, as a padded matrix


class LossTerm(NamedTuple):
    """The sum of weight * (target - row embedding . column embedding)^2 over all of `matrix`.

    A missing entry has target 0. Its weight is a constant, multiplied by `row_scale` and
    `column_scale` if they are provided. An entity type with a scale must appear in no other term.
    """

    row_type: EntityType
    column_type: EntityType
    matrix: Sparse
    weight: Floats | float  # of each nonzero
    target: Floats | float = 1  # of each nonzero
    missing_weight: float = 1  # the weight of a missing entry, before scaling
    row_scale: Floats | None = None
    column_scale: Floats | None = None

    def compute_coefficients(self) -> Sparse:
        """Return the two coefficients of each nonzero in the normal equations, as a complex64.

        The real part is the weight minus that of a missing entry, and the imaginary part is
        weight * target. Packing them lets SciPy transpose and slice both at once.
        """
        values = np.empty(len(self.matrix.data), np.complex64)
        if not len(values):
            return replace_values(self.matrix, values)
        missing_weight: Floats | float = self.missing_weight
        if self.row_scale is not None:
            missing_weight = missing_weight * broadcast_to_nonzeros(self.matrix, self.row_scale)
        if self.column_scale is not None:
            missing_weight = missing_weight * self.column_scale[self.matrix.indices]
        values.real = self.weight - missing_weight
        values.imag = self.weight * self.target
        return replace_values(self.matrix, values)


class NormalEquations:
    """The normal equations for the embeddings of one entity type, with all others held fixed.

    `entity_slices` locates each entity type in the embedding matrix. `rows` selects the entities to
    solve for, and None selects all of them.
    """

    def __init__(
        self,
        entity_type: EntityType,
        terms: list[LossTerm],
        entity_slices: dict[EntityType, slice],
        ridge: float,
        rows: Ints | None = None,
    ) -> None:
        self.entity_slice = entity_slices[entity_type]
        self.rows = rows
        self.ridge = ridge
        self.scale: Floats | None = None
        # For each term: the other entity type's slice, the missing weight, and that type's scale.
        self._gram_terms: list[tuple[slice, float, Floats | None]] = []
        blocks: dict[EntityType, Sparse] = {}
        for term in terms:
            if entity_type == term.row_type:
                other_type = term.column_type
                scale = term.row_scale
                other_scale = term.column_scale
                blocks[other_type] = select_rows(term.compute_coefficients(), rows)
            elif entity_type == term.column_type:
                other_type = term.row_type
                scale = term.column_scale
                other_scale = term.row_scale
                coefficients = term.compute_coefficients()
                if rows is not None:
                    coefficients = coefficients[:, rows]
                blocks[other_type] = sparse.csr_array(coefficients.T)
                del coefficients  # frees the untransposed copy before the blocks are stacked
            else:
                continue
            if scale is not None:
                self.scale = select_rows(scale, rows)
            self._gram_terms.append((entity_slices[other_type], term.missing_weight, other_scale))
        # A row for each entity to solve, whose column indices are rows of the embedding matrix.
        self.matrix = _stack_blocks(
            [(entity_slices[key].start, blocks[key]) for key in ENTITY_TYPES if key in blocks]
        )
        self._coefficients = self.matrix.data.view(np.float32).reshape(-1, 2)

    def compute_gram(
        self, embeddings: Floats, gram_cache: dict[int, Floats] | None = None
    ) -> Floats:
        """Return the weighted Gram matrix through which the missing entries contribute.

        `gram_cache` maps the first row of an entity type to its unweighted Gram matrix, and gains
        those that are computed here.
        """
        cache = {} if gram_cache is None else gram_cache

        def compute_entity_gram(entity_slice: slice, scale: Floats | None) -> Floats:
            if scale is not None:
                return matrices.compute_gram(embeddings[entity_slice], scale)
            if entity_slice.start not in cache:
                cache[entity_slice.start] = matrices.compute_gram(embeddings[entity_slice])
            return cache[entity_slice.start]

        grams = [
            weight * compute_entity_gram(entity_slice, scale)
            for entity_slice, weight, scale in self._gram_terms
        ]
        return np.sum(grams, axis=0)

    def solve(
        self,
        embeddings: Floats,
        gram_cache: dict[int, Floats],
        factor_count: int,
        step_count: int,
        prior: GaussianPrior | None,
    ) -> None:
        """Take `step_count` conjugate gradient steps on the selected embeddings, in place.

        All of `embeddings` may be rotated, and `gram_cache` is kept consistent with it. The mean of
        `prior` is rotated in place.
        """
        gram = self.compute_gram(embeddings, gram_cache)
        eigenvalues, rotation = compute_eigenbasis(gram, factor_count)
        gram_cache.pop(self.entity_slice.start, None)
        if prior:
            matrices.transform_in_place(prior.weighted_mean, rotation)
        entity_embeddings = embeddings[self.entity_slice]
        selection = slice(None) if self.rows is None else self.rows
        if ROTATION_COST * (step_count + 1) * self.matrix.shape[0] < len(embeddings):
            rows: Floats = entity_embeddings[selection] @ rotation
            self.run_conjugate_gradient(rows, embeddings, eigenvalues, step_count, prior, rotation)
            entity_embeddings[selection] = rows @ rotation.T
            return
        matrices.transform_in_place(embeddings, rotation)
        for start, cached_gram in gram_cache.items():
            gram_cache[start] = rotation.T @ cached_gram @ rotation
        rows = entity_embeddings[selection]
        self.run_conjugate_gradient(rows, embeddings, eigenvalues, step_count, prior)
        if self.rows is not None:  # `rows` is a copy
            entity_embeddings[selection] = rows

    def run_conjugate_gradient(
        self,
        rows: Floats,
        embeddings: Floats,
        eigenvalues: Floats,
        step_count: int,
        prior: GaussianPrior | None,
        rotation: Floats | None = None,
    ) -> None:
        """Take `step_count` conjugate gradient steps on `rows`, in place.

        `rows` and `prior` are in the basis of `embeddings @ rotation`, in which the Gram matrix
        must be diag(`eigenvalues`). A `rotation` of None is the identity.
        """
        width = embeddings.shape[1]
        indptr = self.matrix.indptr
        precision = None if prior is None else prior.precision
        weighted_mean = None if prior is None else prior.weighted_mean

        def solve_chunk(chunk: slice) -> None:
            als.solve_rows(
                rows,
                embeddings,
                indptr,
                self.matrix.indices,
                self._coefficients,
                eigenvalues,
                self.scale,
                self.ridge,
                precision,
                weighted_mean,
                rotation,
                step_count,
                chunk.start,
                chunk.stop,
            )

        chunks = matrices.make_balanced_slices(
            indptr, matrices.WORK_PER_TASK // width, row_cost=width // 2
        )
        threads.run_parallel(solve_chunk, chunks)

    def decompose_solution(
        self, embeddings: Floats, row: int, gram: Floats, precision: float
    ) -> tuple[Ints, Floats]:
        """Split the exact solution of `row` into one additive contribution for each nonzero.

        Return the nonzeros' indices in `embeddings`, and their contributions, of shape
        (nonzero_count, width). `precision` is that of the row's prior.
        """
        indices, coefficients = get_row_nonzeros(self.matrix, row)
        vectors = embeddings[indices].astype(float)
        scale = 1 if self.scale is None else self.scale[row]
        system = scale * gram + (vectors.T * coefficients.real) @ vectors
        system += (self.ridge + precision + 1e-9) * np.eye(len(system))
        return indices, np.linalg.solve(system, vectors.T * coefficients.imag).T


def _stack_blocks(blocks: list[tuple[int, Sparse]]) -> Sparse:
    """Stack CSR blocks horizontally. `blocks` holds (first column, block), in column order.

    The result ends with the last block that has nonzeros.
    """
    blocks = [(start, block) for start, block in blocks if len(block.data)] or blocks[:1]
    first_block = blocks[0][1]
    last_start, last_block = blocks[-1]
    if not last_start:
        return first_block
    shape = (first_block.shape[0], last_start + last_block.shape[1])
    if shape[0] == 1:
        columns = np.concatenate(
            [block.indices + start if start else block.indices for start, block in blocks]
        )
        values = np.concatenate([block.data for _, block in blocks])
        return replace_values(build_csr_row(columns, (), shape[1]), values)
    if len(blocks) == 1:
        columns = first_block.indices + np.int32(last_start)
        return sparse.csr_array((first_block.data, columns, first_block.indptr), shape)
    indptr = np.sum([block.indptr for _, block in blocks], axis=0, dtype=first_block.indptr.dtype)
    data = np.empty(indptr[-1], first_block.dtype)
    indices = np.empty(indptr[-1], np.int32)
    next_positions = indptr[:-1].copy()
    for start, block in blocks:
        lengths = np.diff(block.indptr)
        positions = np.repeat(next_positions - block.indptr[:-1], lengths)
        positions += np.arange(block.nnz, dtype=indptr.dtype)
        data[positions] = block.data
        indices[positions] = block.indices + np.int32(start)
        next_positions += lengths
    return sparse.csr_array((data, indices, indptr), shape)


def compute_eigenbasis(gram: Floats, factor_count: int) -> tuple[Floats, Floats]:
    """Return the eigenvalues of `gram`, and the rotation whose columns are its eigenvectors.

    The padding columns after `factor_count` are not rotated. If `gram` is not finite, the
    eigenvalues are NaN, and the divergence is detected at the end of the fit.
    """
    eigenvalues = np.ones(len(gram), np.float32)
    rotation = np.eye(len(gram), dtype=np.float32)
    if not np.isfinite(gram).all():
        return eigenvalues * np.nan, rotation
    decomposition = np.linalg.eigh(gram[:factor_count, :factor_count])
    eigenvalues[:factor_count] = decomposition.eigenvalues
    rotation[:factor_count, :factor_count] = decomposition.eigenvectors
    min_eigenvalue = 1e-6 * eigenvalues[factor_count - 1]  # anything smaller is rounding error
    return np.maximum(eigenvalues, min_eigenvalue), rotation
