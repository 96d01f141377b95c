"""The counts behind the reranker inputs of one context feature. `ContextRatios` defines them."""

import numpy as np

from libc.stdint cimport int64_t

from tagrec_cli.kernels.csr cimport (
    CsrView, add_scaled_row, clear_columns, create_view, multiply_row,
)


cdef class Groups:
    """The ascending `keys` of some groups, each with a row of `matrix` and one of `totals`."""

    cdef object matrix  # owns the memory of `rows`
    cdef CsrView rows
    cdef const int64_t[::1] keys
    cdef const float[::1] totals

    def __init__(self, keys, matrix, totals):
        self.matrix = matrix
        self.rows = create_view(matrix)
        self.keys = np.asarray(keys, np.int64)
        self.totals = np.asarray(totals, np.float32)

    cdef Py_ssize_t count_lower_keys(self, int64_t key) noexcept nogil:
        cdef Py_ssize_t low = 0
        cdef Py_ssize_t high = self.keys.shape[0]
        cdef Py_ssize_t middle
        while low < high:
            middle = (low + high) // 2
            if self.keys[middle] < key:
                low = middle + 1
            else:
                high = middle
        return low

    cdef Py_ssize_t find_group(self, int64_t key) noexcept nogil:
        """Return the index of `key`, or -1 if no group has it."""
        cdef Py_ssize_t group = self.count_lower_keys(key)
        return group if group < self.keys.shape[0] and self.keys[group] == key else -1

    cdef float add_group(self, Py_ssize_t group, float scale, float* sums) noexcept nogil:
        """Add `scale` times the row of `group`, which may be -1, to `sums`. Return its total."""
        if group < 0:
            return 0
        add_scaled_row(self.rows, group, scale, sums)
        return self.totals[group]

    cdef void clear_group(self, Py_ssize_t group, float* sums) noexcept nogil:
        """Zero the elements of `sums` that `add_group` changes."""
        if group >= 0:
            clear_columns(self.rows, group, sums)


cdef class ContextCounts:
    """Item counts by level, by user, and by the pair key of both.

    The rows of `levels` are profiles: the square roots of the counts, at unit length.
    """

    cdef Groups levels, users, user_levels
    cdef const float[::1] item_shares
    cdef Py_ssize_t max_compared_levels
    cdef float pseudocount

    def __init__(self, levels, users, user_levels, item_shares, max_compared_levels, pseudocount):
        self.levels = levels
        self.users = users
        self.user_levels = user_levels
        self.item_shares = np.asarray(item_shares, np.float32)
        self.max_compared_levels = max_compared_levels
        self.pseudocount = pseudocount

    def compute_ratios(
        self,
        const int[::1] users,
        const int64_t[::1] levels,
        const int[::1] query_indices,
        const int[::1] items,
        float[::1] scratch,
    ):
        """Return the overall ratio, the user's ratio and the similar-level share of each pair.

        The result has shape (3, pair_count). `query_indices` ascend, and index `users` and
        `levels`. `scratch` has 4 zeros for each item, and is zero again on return.
        """
        ratio_array = np.empty((3, items.shape[0]), np.float32)
        cdef float[:, ::1] ratios = ratio_array
        cdef Py_ssize_t item_count = scratch.shape[0] // 4
        cdef float* profile = &scratch[0]
        cdef float* user_counts = profile + item_count
        cdef float* own_counts = user_counts + item_count  # the user's, at the query's level
        cdef float* similar_counts = own_counts + item_count
        cdef Py_ssize_t pair = 0
        cdef Py_ssize_t query, item, level_group, user_group, own_group, group, start, stop
        cdef int64_t first_key
        cdef float level_total, user_total, own_share, similar_total, similarity, observed, expected
        cdef float pseudocount = self.pseudocount
        with nogil:
            while pair < items.shape[0]:
                query = query_indices[pair]
                first_key = users[query] * (<int64_t> 1 << 32)
                level_group = self.levels.find_group(levels[query])
                user_group = self.users.find_group(users[query])
                own_group = self.user_levels.find_group(first_key | levels[query])
                level_total = self.levels.add_group(level_group, 1, profile)
                user_total = self.users.add_group(user_group, 1, user_counts)
                own_share = self.user_levels.add_group(own_group, 1, own_counts)
                own_share /= max(user_total, 1)

                start = self.user_levels.count_lower_keys(first_key)
                stop = self.user_levels.count_lower_keys(first_key + (<int64_t> 1 << 32))
                stop = min(stop, start + self.max_compared_levels) if level_group >= 0 else start
                similar_total = 1e-3
                for group in range(start, stop):
                    similarity = self.compute_similarity(group, profile)
                    similar_total += (
                        similarity * self.user_levels.add_group(group, similarity, similar_counts)
                    )

                while pair < items.shape[0] and query_indices[pair] == query:
                    item = items[pair]
                    observed = profile[item] * profile[item] * level_total
                    expected = 0
                    if item < self.item_shares.shape[0]:
                        expected = level_total * self.item_shares[item]
                    ratios[0, pair] = (observed + pseudocount) / (expected + pseudocount)
                    expected = own_share * user_counts[item]
                    ratios[1, pair] = (own_counts[item] + pseudocount) / (expected + pseudocount)
                    ratios[2, pair] = similar_counts[item] / similar_total
                    pair += 1

                self.levels.clear_group(level_group, profile)
                self.users.clear_group(user_group, user_counts)
                self.user_levels.clear_group(own_group, own_counts)
                for group in range(start, stop):
                    self.user_levels.clear_group(group, similar_counts)
        return ratio_array

    cdef float compute_similarity(self, Py_ssize_t group, const float* profile) noexcept nogil:
        """Return the cubed cosine of `profile` and that of the level of a (user, level) `group`."""
        cdef int64_t level = self.user_levels.keys[group] & 0xFFFFFFFFLL
        cdef Py_ssize_t level_group = self.levels.find_group(level)
        if level_group < 0:
            return 0
        cdef float cosine = multiply_row(self.levels.rows, level_group, profile)
        return cosine * cosine * cosine
