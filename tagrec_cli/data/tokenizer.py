"""Counting the words of texts, at the Unicode word boundaries that ICU finds.

ICU segments Chinese, Japanese, Thai and other scripts without spaces by its dictionaries. Arrow
first splits each batch of texts at whitespace, so that ICU sees each distinct chunk only once.
"""

import html
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from icu4py.breakers import WordBreaker
from scipy import sparse

from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Sparse, Strings, build_csr_from_coo

TEXTS_PER_BATCH = 20_000
MAX_WORD_LENGTH = 40  # in characters; longer ones are hashes or encoded data

_MARKUP_PATTERN = r"(?is)<(script|style)\b.*?</(script|style)>|<!--.*?-->|</?[a-z][^<>]*>"
_WORD_PATTERN = r"\pL|\pN.*\pN"
_SINGLE_LETTER_PATTERN = r"^[\p{Latin}\p{Cyrillic}\p{Greek}]$"
# ICU would keep "dry.this" whole, which in a description is a missing space.
_INNER_PUNCTUATION = re.compile(r"(?<=[^\W\d]{2})[.:]|_")
_REPLACEMENTS = str.maketrans(
    {"\N{RIGHT SINGLE QUOTATION MARK}": "'", "\N{SOFT HYPHEN}": "", "\N{TRADE MARK SIGN}": " "}
)


def count_words(columns: Sequence[pa.Array | pa.ChunkedArray]) -> tuple[Strings, list[Sparse]]:
    """Return the sorted words of all `columns`, and for each its counts of rows by words.

    Words are in NFKC and case-folded. HTML markup, punctuation and single letters are skipped.
    """
    batches_by_column = [
        [column[rows] for rows in threads.make_slices(len(column), TEXTS_PER_BATCH)]
        for column in columns
    ]
    results = [threads.run_parallel(_count_batch_words, batches) for batches in batches_by_column]
    batch_words = [words for batches in results for words, _ in batches]
    encoded = pa.chunked_array(batch_words, pa.string()).combine_chunks().dictionary_encode()
    order = pc.sort_indices(encoded.dictionary).to_numpy()
    word_indices = np.argsort(order).astype(np.int32)[encoded.indices.to_numpy()]

    matrices = []
    offset = 0
    for batches in results:
        blocks = []
        for words, counts in batches:
            indices = word_indices[offset + counts.indices]
            shape = counts.shape[0], len(order)
            blocks.append(sparse.csr_array((counts.data, indices, counts.indptr), shape))
            offset += len(words)
        batches.clear()
        matrices.append(sparse.vstack(blocks, format="csr"))
    return encoded.dictionary.take(order).to_numpy(zero_copy_only=False), matrices


def _count_batch_words(texts: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, Sparse]:
    """Return the sorted words of `texts`, and their counts of texts by words."""
    texts = pa.chunked_array([texts]) if isinstance(texts, pa.Array) else texts
    texts = texts.cast(pa.large_string()).combine_chunks().fill_null("")
    texts = pc.replace_substring_regex(texts, _MARKUP_PATTERN, " ")
    chunk_lists = pc.ascii_split_whitespace(pc.ascii_lower(texts))
    chunks = chunk_lists.flatten().dictionary_encode()
    chunk_counts = sparse.csr_array(
        (np.ones(len(chunks), np.float32), chunks.indices.to_numpy(), chunk_lists.offsets),
        shape=(len(texts), len(chunks.dictionary)),
    )
    words, chunk_words = _segment_chunks(chunks.dictionary.cast(pa.string()))
    # Two transpositions sort the indices in linear time.
    return words, (chunk_counts @ chunk_words).tocsc().tocsr()


def _segment_chunks(chunks: pa.Array) -> tuple[pa.Array, Sparse]:
    """Return the sorted words in `chunks`, which have no ASCII whitespace, and their counts."""
    is_plain = pc.ascii_is_alnum(chunks).to_numpy(zero_copy_only=False)
    normalized = map(_normalize_chunk, chunks.filter(~is_plain).to_pylist())
    # A line end is a segment of its own, and so marks the start of the next chunk.
    segments = pa.array(list(WordBreaker("\n".join(normalized), "")), pa.string())
    chunk_numbers = pc.equal(segments, "\n").to_numpy(zero_copy_only=False).cumsum()
    chunk_indices = np.append(np.flatnonzero(is_plain), np.flatnonzero(~is_plain)[chunk_numbers])
    segments = pa.concat_arrays([chunks.filter(is_plain), segments]).dictionary_encode()

    candidates = segments.dictionary
    is_word = pc.and_not(
        pc.match_substring_regex(candidates, _WORD_PATTERN),
        pc.or_(
            pc.match_substring_regex(candidates, _SINGLE_LETTER_PATTERN),
            pc.greater(pc.utf8_length(candidates), MAX_WORD_LENGTH),
        ),
    )
    words = candidates.filter(is_word).sort()
    word_indices = pc.index_in(candidates, words).fill_null(-1).to_numpy()
    columns = word_indices[segments.indices.to_numpy()]
    is_kept = columns >= 0
    ones = np.ones(np.count_nonzero(is_kept))
    shape = len(chunks), len(words)
    return words, build_csr_from_coo(chunk_indices[is_kept], columns[is_kept], ones, shape)


def _normalize_chunk(chunk: str) -> str:
    """Decode the HTML entities of `chunk`, and fold its case and its compatibility characters."""
    text = chunk
    if "&" in text or not text.isascii():
        text = html.unescape(text).translate(_REPLACEMENTS)
        text = unicodedata.normalize("NFKC", text).casefold()
        # NFKC decomposes the Thai and Lao vowel AM, which ICU's dictionaries have composed.
        text = text.replace("\u0e4d\u0e32", "\u0e33").replace("\u0ecd\u0eb2", "\u0eb3")
    return " ".join(_INNER_PUNCTUATION.sub(" ", text).split())
