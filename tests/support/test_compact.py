"""The lossless array encodings of the archive format."""

import numpy as np
import pytest
from scipy import sparse

from tagrec_cli.support import archive
from tagrec_cli.support.formats import FileFormat

FORMAT = FileFormat("test", 1)
RANDOM = np.random.default_rng(0).normal(size=(300, 300)).astype(np.float32)
SYMMETRIC = RANDOM + RANDOM.T


def truncate_to_bfloat16(array):
    return (array.view(np.uint32) & 0xFFFF0000).view(np.float32)


def replace_last_off_diagonal(matrix, value):
    result = matrix.copy()
    result[-1, -2] = value
    return result


# Each case has an array, and the expected ratio of its file size to its size in memory.
CASES = {
    "random": (RANDOM, 1),
    "symmetric": (SYMMETRIC, 1 / 2),
    "symmetric float64": (SYMMETRIC.astype(float), 1 / 2),
    "nearly symmetric": (replace_last_off_diagonal(SYMMETRIC, 0.1), 1),
    "negative zero": (replace_last_off_diagonal(np.zeros((300, 300)), -0.0), 1),
    "bfloat16": (truncate_to_bfloat16(RANDOM), 1 / 2),
    "nearly bfloat16": (replace_last_off_diagonal(truncate_to_bfloat16(RANDOM), 0.1), 1),
    "column-major bfloat16": (truncate_to_bfloat16(RANDOM).T, 1),
    "symmetric bfloat16": (truncate_to_bfloat16(SYMMETRIC), 1 / 4),
    "within uint8": (np.arange(90_000, dtype=np.int32) % 256, 1 / 4),
    "above uint8": (np.arange(90_000, dtype=np.int64) % 257, 1 / 4),
    "above uint16": (np.arange(90_000, dtype=np.int32), 1),
    "negative": (np.arange(90_000, dtype=np.int32) % 9 - 1, 1),
}


@pytest.mark.parametrize("case", CASES)
def test_arrays_are_compacted_and_round_trip_exactly(case, tmp_path):
    expected, size_ratio = CASES[case]
    path = tmp_path / "array.npz"
    archive.save(path, FORMAT, expected)
    actual = archive.load(path, FORMAT)
    assert actual.dtype == expected.dtype
    assert actual.strides == expected.strides
    assert actual.tobytes() == expected.tobytes()
    assert path.stat().st_size == pytest.approx(size_ratio * expected.nbytes, rel=0.03)


def test_a_sparse_matrix_keeps_the_dtypes_that_kernels_expect(tmp_path):
    expected = sparse.csr_array((RANDOM > 0).astype(np.float32))
    path = tmp_path / "matrix.npz"
    archive.save(path, FORMAT, expected)
    actual = archive.load(path, FORMAT)
    assert (actual != expected).nnz == 0
    assert actual.dtype == np.float32
    assert actual.indices.dtype == np.int32
    assert path.stat().st_size < 4.2 * expected.nnz
