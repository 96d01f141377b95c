"""Lossless array encodings that save space and, unlike zlib, are about as fast as a copy."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tagrec_cli.support.threads import make_slices

type Array = NDArray[Any]

MIN_ENCODED_SIZE = 1024  # elements; a smaller array is stored as it is
TRANSPOSE_BLOCK_ROWS = 256
SCAN_CHUNK_SIZE = 1 << 16  # elements tested at once; most arrays fail a test in the first chunk


def encode_array(array: Array) -> tuple[Array, list[str]]:
    """Return the array to store, and the steps by which `decode_array` restores `array`.

    A symmetric matrix is reduced to its lower triangle, float32 to bfloat16 if that is exact, and
    non-negative integers to the narrowest unsigned type.
    """
    decoding_steps: list[str] = []
    if array.size < MIN_ENCODED_SIZE or not array.flags.c_contiguous:
        return array, decoding_steps
    if _is_symmetric(array):
        array = np.concatenate([row[: index + 1] for index, row in enumerate(array)])
        decoding_steps.insert(0, "mirror")
    if array.dtype == "<f4" and _is_exact_in_bfloat16(array):
        array = np.ascontiguousarray(array.view("<u2")[..., 1::2])
        decoding_steps.insert(0, "bfloat16")
    elif _has_only_non_negative_integers(array):
        narrowest_dtype = np.min_scalar_type(int(array.max()))
        if narrowest_dtype.itemsize < array.itemsize:
            decoding_steps.insert(0, array.dtype.name)
            array = array.astype(narrowest_dtype)
    return array, decoding_steps


def decode_array(array: Array, decoding_steps: Sequence[str]) -> Array:
    """Invert `encode_array`."""
    for step in decoding_steps:
        array = _DECODERS[step](array)
    return array


def _is_symmetric(array: Array) -> bool:
    """Return whether `array` is a floating-point matrix that equals its transpose bit for bit."""
    is_square = array.ndim == 2 and array.shape[0] == array.shape[1]
    if not is_square or array.dtype not in (np.float32, np.float64):
        return False
    bits = array.view(f"u{array.itemsize}")  # distinguishes 0 from -0
    return all(
        np.array_equal(bits[rows, : rows.stop], bits[: rows.stop, rows].T)
        for rows in make_slices(len(bits), TRANSPOSE_BLOCK_ROWS)
    )


def _has_only_non_negative_integers(array: Array) -> bool:
    """Return whether all elements are integers >= 0, also in float64, which timestamps use."""
    if array.dtype == np.float64:
        chunks = (array.ravel()[chunk] for chunk in make_slices(array.size, SCAN_CHUNK_SIZE))
        return all(
            ((chunk == np.floor(chunk)) & ~np.signbit(chunk) & (chunk < 2**32)).all()
            for chunk in chunks
        )
    return array.dtype in (np.int32, np.int64) and array.min() >= 0


def _is_exact_in_bfloat16(array: Array) -> bool:
    """Return whether the low 16 bits of every float32 in `array` are zero."""
    low_bits = array.ravel().view("<u2")[::2]
    return not any(low_bits[chunk].any() for chunk in make_slices(array.size, SCAN_CHUNK_SIZE))


def _decode_symmetric(triangle: Array) -> Array:
    """Rebuild a symmetric matrix from the concatenated rows of its lower `triangle`."""
    row_count = math.isqrt(2 * len(triangle))
    matrix = np.empty((row_count, row_count), triangle.dtype)
    rows = np.split(triangle, np.cumsum(np.arange(1, row_count)))
    for block in make_slices(row_count, TRANSPOSE_BLOCK_ROWS):
        for index in range(block.start, block.stop):
            matrix[index, : index + 1] = rows[index]
            matrix[block.start : index, index] = rows[index][block.start : index]
        matrix[: block.start, block] = matrix[block, : block.start].T
    return matrix


def _decode_bfloat16(high_bits: Array) -> Array:
    return np.left_shift(high_bits, 16, dtype=np.uint32).view(np.float32)


# The keys are part of the file format.
_DECODERS: dict[str, Callable[[Array], Array]] = {
    "mirror": _decode_symmetric,
    "bfloat16": _decode_bfloat16,
    "float64": lambda array: array.astype(np.float64),
    "int32": lambda array: array.astype(np.int32),
    "int64": lambda array: array.astype(np.int64),
}
