"""The text and the embeddings of items, as a `Dataset` holds them before any vocabulary exists."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
lazy import pandas as pd
lazy import pyarrow as pa

from tagrec_cli.data.ids import encode_column
from tagrec_cli.support.archive import storable
from tagrec_cli.support.arrays import Floats, Ints, Sparse, Strings, create_empty_csr
lazy from tagrec_cli.data.tokenizer import count_words

TEXT_PREFIX = "text."  # of the text columns in a table of items, before the field's name


@storable("tagrec.text field")
@dataclass(frozen=True, eq=False)
class TextField:
    """One text column of the items."""

    name: str
    counts: Sparse  # shape (item_count, word_count)
    weight: float | None = None  # None if it is to be learned


@storable("tagrec.embedding field")
@dataclass(frozen=True, eq=False)
class EmbeddingField:
    """The vectors that the user computed for the items."""

    vectors: Floats  # shape (item_count, dimension); zeros for an item that has none
    weight: float | None = None  # None if it is to be learned


@storable("tagrec.item content")
@dataclass(frozen=True, eq=False)
class ItemContent:
    """The text fields and the embedding of items."""

    words: Strings  # sorted; the columns of each text field's counts
    text: tuple[TextField, ...]
    embedding: EmbeddingField | None

    @classmethod
    def from_table(
        cls, table: pd.DataFrame | None, items: Strings, weights: Mapping[str, float] | None = None
    ) -> Self | None:
        """Collect the content of `items` from a table like `RawData.items`. None if it has none.

        `weights` are by the column names of `table`.
        """
        if table is None or not _has_content_columns(table):
            return None
        weights = weights or {}
        rows = np.full(len(items) + 1, -1)  # the last entry is for ids that `items` lacks
        rows[encode_column(table["item"], items)] = np.arange(len(table))
        table_rows = pa.array(rows[:-1], mask=rows[:-1] < 0)

        names = [name for name in table if name.startswith(TEXT_PREFIX)]
        words, matrices = count_words([pa.array(table[name]) for name in names])
        text = tuple(
            TextField(
                name.removeprefix(TEXT_PREFIX), _take_rows(counts, rows[:-1]), weights.get(name)
            )
            for name, counts in zip(names, matrices, strict=True)
        )
        embedding = None
        if "embedding" in table:
            lists = pa.array(table["embedding"]).take(table_rows)
            vectors = np.zeros((len(items), lists.type.list_size), np.float32)
            values = lists.drop_null().flatten().to_numpy()
            vectors[lists.is_valid().to_numpy(False)] = values.reshape(-1, vectors.shape[1])
            embedding = EmbeddingField(vectors, weights.get("embedding"))
        return cls(words, text, embedding)

    def take(self, items: Ints) -> Self:
        """Return the content of `items`, in that order."""
        text = tuple(replace(field, counts=field.counts[items]) for field in self.text)
        embedding = self.embedding
        if embedding is not None:
            embedding = replace(embedding, vectors=embedding.vectors[items])
        return replace(self, text=text, embedding=embedding)

    def remove_parts(self, text: bool, embedding: bool) -> Self | None:
        """Return the content without the parts that are marked. None if no part remains."""
        content = replace(self, words=self.words[:0], text=()) if text else self
        content = replace(content, embedding=None) if embedding else content
        return content if content.text or content.embedding is not None else None


def _has_content_columns(table: pd.DataFrame) -> bool:
    return any(name == "embedding" or name.startswith(TEXT_PREFIX) for name in table)


def _take_rows(matrix: Sparse, rows: Ints) -> Sparse:
    """Return `matrix[rows]`, with an empty row for the index -1."""
    return sparse.vstack([matrix, create_empty_csr(1, matrix.shape[1])], format="csr")[rows]
