"""Encoding text and embeddings as terms, which follow the tags in a catalog's vocabulary.

Each field has a weight, in units of the weight of the tags. Unless the user sets it, it follows
from the field's relevance to the training interactions.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from tagrec_cli.data.content import ItemContent
from tagrec_cli.data.embedding_terms import EmbeddingEncoder
from tagrec_cli.data.relevance import ItemPairs, compute_term_scales, sample_histories
from tagrec_cli.data.text_terms import TextEncoder
from tagrec_cli.support.archive import storable
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Sparse,
    Strings,
    create_empty_csr,
)
from tagrec_cli.support.messages import warn

WORD_PREFIX = "word:"  # of a word's name among the tags
EMBEDDING_PREFIX = "Embedding:"  # tags are in lower case, so no request can name these terms

MAX_FIELD_WEIGHT = 4  # of a learned weight, so that requests by tag keep working


@storable("tagrec.content encoder")
@dataclass(frozen=True, eq=False)
class ContentEncoder:
    """Encodes `ItemContent` as a block of words and a block of embedding terms.

    The squared length of a block's row is its weight; for text, that of the strongest field.
    """

    text: TextEncoder | None = None
    embedding: EmbeddingEncoder | None = None
    embedding_weight: float = 1

    @classmethod
    def fit(
        cls, content: ItemContent, training_items: Ints, seen: Sparse | None, tag_weights: Sparse
    ) -> Self:
        """Fit the encoders on `training_items`, and the fields' weights on the positives `seen`.

        A field that is unrelated to `seen` is omitted. Without `seen`, no weight is learned.
        """
        text = None
        embedding = None
        weights: dict[str | None, float | None] = {}  # the embedding has the key None
        if content.text:
            text = TextEncoder.fit(content.words, content.text, training_items)
            weights |= {field.name: field.weight for field in content.text}
        if content.embedding is not None:
            embedding = EmbeddingEncoder.fit(content.embedding.vectors, training_items)
        if content.embedding is not None and embedding is not None:
            weights[None] = content.embedding.weight
        elif content.embedding is not None:
            warn("The embedding is not used, since no item with a training interaction has one.")
        if text is not None and not len(text.words):
            warn(
                "The text is not used, since the items with a training interaction "
                "have no distinguishing words."
            )
        learned = {}
        if seen is not None and None in weights.values():
            learned = cls(text, embedding)._learn_weights(content, seen, tag_weights)
        resolved = {
            name: learned.get(name, 1.0) if weight is None else weight
            for name, weight in weights.items()
        }
        for name, weight in resolved.items():
            if not weight and weights[name] is None:
                warn(
                    f"The {'embedding' if name is None else f'text {name!r}'} is not used, since "
                    "it is unrelated to the interactions. Check that its rows match the item ids, "
                    "or set its weight in 'field_weights'."
                )

        fields = [field for field in content.text if resolved[field.name]]
        if len(fields) < len(content.text):
            text = TextEncoder.fit(content.words, fields, training_items) if fields else None
        if text is not None:
            text = replace(
                text, field_weights={field.name: resolved[field.name] for field in fields}
            )
        if text is not None and seen is not None:
            text = _reweight_words(text, content, seen)
        embedding_weight = resolved.get(None, 0)
        return cls(text, embedding if embedding_weight else None, embedding_weight)

    @property
    def word_count(self) -> int:
        return 0 if self.text is None else len(self.text.words)

    @property
    def term_count(self) -> int:
        return self.word_count + (0 if self.embedding is None else len(self.embedding.centroids))

    def build_term_names(self) -> Strings:
        words = [] if self.text is None else [WORD_PREFIX + word for word in self.text.words]
        centroids = [f"{EMBEDDING_PREFIX}{index}" for index in range(self.term_count - len(words))]
        return np.array(words + centroids, object)

    def encode(self, content: ItemContent | None, item_count: int) -> tuple[Sparse, Floats | None]:
        """Return the term weights of `item_count` items, and their projected embeddings."""
        words = create_empty_csr(item_count, self.word_count)
        if self.text is not None and content is not None and content.text:
            scale = np.float32(max(self.text.field_weights.values()) ** 0.5)
            words = scale * self.text.encode(content.words, content.text)
        if self.embedding is None:
            return words, None
        vectors: Floats = np.zeros((item_count, len(self.embedding.mean)), np.float32)
        # A column without any vector has no dimension to compare with the training data's.
        if content is not None and content.embedding and content.embedding.vectors.any():
            vectors = content.embedding.vectors
        projected = self.embedding.project(vectors)
        centroids = np.float32(self.embedding_weight**0.5) * self.embedding.encode(projected)
        return sparse.hstack([words, centroids], format="csr"), projected

    def _learn_weights(
        self, content: ItemContent, seen: Sparse, tag_weights: Sparse
    ) -> dict[str | None, float]:
        """Return the weight of each field, or of none if `seen` has too few pairs of items."""
        pairs = ItemPairs.sample(seen)
        if pairs is None:
            return {}
        content = content.take(pairs.items)
        relevances: dict[str | None, float] = {}
        if self.text is not None:
            for field in content.text:
                rows = self.text.encode(content.words, [field])
                relevances[field.name] = pairs.compute_relevance(rows)
        if self.embedding is not None and content.embedding is not None:
            vectors = self.embedding.project(content.embedding.vectors)
            relevances[None] = pairs.compute_relevance(vectors)
        largest = max(relevances.values())
        unit = largest
        if tag_weights.nnz:
            unit = max(
                pairs.compute_relevance(tag_weights[pairs.items]), largest / MAX_FIELD_WEIGHT
            )
        return {name: value and value / unit for name, value in relevances.items()}


NO_CONTENT_ENCODER = ContentEncoder()


def _reweight_words(encoder: TextEncoder, content: ItemContent, seen: Sparse) -> TextEncoder:
    """Return `encoder` with each idf scaled by how well its word predicts co-occurring items."""
    histories = sample_histories(seen)
    if histories is None:
        return encoder
    items = np.flatnonzero(np.bincount(histories.indices))
    fields = [replace(field, counts=field.counts[items]) for field in content.text]
    terms = encoder.encode(content.words, fields)
    scales = compute_term_scales(histories[:, items], terms, encoder.idf)
    return replace(encoder, idf=encoder.idf * scales)
