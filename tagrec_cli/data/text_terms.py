"""Encoding the text fields of items as weighted words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from tagrec_cli.data.content import TextField
from tagrec_cli.data.ids import find_indices
from tagrec_cli.data.tag_weights import compute_tf_idf
from tagrec_cli.support import threads
from tagrec_cli.support.archive import storable
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Sparse,
    Strings,
    create_empty_csr,
    get_row_indices,
    get_row_lengths,
    normalize_rows,
    replace_values,
)

MAX_VOCABULARY_SIZE = 100_000  # each word has an embedding in the factor models
MAX_WORDS_PER_ITEM = 32
MAX_DOCUMENT_SHARE = 0.5  # a word in more of the items is a stop word
MIN_ITEMS_FOR_PRUNING = 1000  # a smaller catalog keeps the words that only one item has
MIN_ITEMS_FOR_STOP_WORDS = 20
ITEMS_PER_CHUNK = 16_384


@storable("tagrec.text encoder")
@dataclass(frozen=True, eq=False)
class TextEncoder:
    """Encodes text as the sum of each field's unit tf-idf vector times the root of its weight.

    The fields share one vocabulary, so a word in one item's title matches another's description.
    """

    words: Strings
    idf: Floats
    field_weights: dict[str, float]

    @classmethod
    def fit(cls, words: Strings, fields: Sequence[TextField], training_items: Ints) -> Self:
        """Choose the vocabulary and the idf from `training_items`. Each field has the weight 1."""
        document_counts = np.zeros(len(words), np.int64)
        item_count = 0
        for chunk in threads.make_slices(len(training_items), 8 * ITEMS_PER_CHUNK):
            first, *others = [field.counts[training_items[chunk]] for field in fields]
            counts = sum(others, first)
            document_counts += np.bincount(counts.indices, minlength=len(words))
            item_count += int(np.count_nonzero(get_row_lengths(counts)))
        is_eligible = document_counts >= (2 if item_count >= MIN_ITEMS_FOR_PRUNING else 1)
        if item_count >= MIN_ITEMS_FOR_STOP_WORDS:
            is_eligible &= document_counts <= MAX_DOCUMENT_SHARE * item_count + 1
        eligible = np.flatnonzero(is_eligible)
        most_frequent = np.argsort(-document_counts[eligible], kind="stable")[:MAX_VOCABULARY_SIZE]
        selected = eligible[np.sort(most_frequent)]
        idf = np.log((2 + item_count) / (1 + document_counts[selected])).astype(np.float32)
        return cls(words[selected], idf, {field.name: 1.0 for field in fields})

    def encode(self, words: Strings, fields: Sequence[TextField]) -> Sparse:
        """Return a row of unit length for each item, with its `MAX_WORDS_PER_ITEM` top words.

        `words` are the columns of `fields`. Unknown words and unknown fields are skipped.
        """
        item_count = fields[0].counts.shape[0]
        columns = find_indices(words, self.words)
        known = np.flatnonzero(columns >= 0)
        columns = columns[known]
        idf = self.idf[columns]
        fields = [field for field in fields if field.name in self.field_weights]

        def encode_chunk(chunk: slice) -> Sparse:
            total = create_empty_csr(chunk.stop - chunk.start, len(known))
            for field in fields:
                scale = np.float32(self.field_weights[field.name] ** 0.5)
                total = total + scale * compute_tf_idf(field.counts[chunk][:, known], idf)
            top = normalize_rows(_keep_largest(total, MAX_WORDS_PER_ITEM))
            shape = top.shape[0], len(self.words)
            return sparse.csr_array((top.data, columns[top.indices], top.indptr), shape)

        chunks = threads.make_slices(item_count, ITEMS_PER_CHUNK)
        return sparse.vstack(threads.run_parallel(encode_chunk, chunks), format="csr")


def _keep_largest(matrix: Sparse, count: int) -> Sparse:
    """Keep the `count` largest positive values of each row. Ties go to the lower column.

    `matrix` has at most `ITEMS_PER_CHUNK` rows.
    """
    rows = get_row_indices(matrix)
    positions = np.arange(matrix.nnz) - matrix.indptr[rows]
    # One integer sort, by the row, the leading bits of the negated value and the position.
    value_ranks = (~matrix.data.view(np.uint32) >> 4).astype(np.int64)
    keys = rows.astype(np.int64) << 48 | value_ranks << 20 | positions
    keys.sort()
    top_keys = keys[positions < count]
    is_kept = np.zeros(matrix.nnz, bool)
    is_kept[matrix.indptr[top_keys >> 48] + (top_keys & (1 << 20) - 1)] = True
    result = replace_values(matrix, matrix.data * is_kept).copy()
    result.eliminate_zeros()
    return result
