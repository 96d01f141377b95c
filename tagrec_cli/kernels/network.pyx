"""The reranker's network: scores of candidate lists, and the gradient of a loss on their ranks.

A list has shape (input_count, length), with a column for each item. In training, `length` is a
multiple of 32. The network has one hidden layer. With h = inner @ an item's inputs, its score is
outer[0] * h[0] + outer[1:] @ max(h[1:], 0).
"""

import numpy as np

from libc.math cimport log1pf
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from tagrec_cli.kernels.simd cimport (
    LANES, approximate_exp, clamp, dot, inline_void, load, maximum, splat, store, sum_lanes, vec,
)

cdef enum:
    GROUP_SIZE = 4  # SIMD vectors of items that share each load of a weight
    UNITS_PER_TILE = 3  # hidden units that share each load of an input
    BLOCK_SIZE = 32  # items that `compute_scores` copies to contiguous memory


cdef struct Network:
    const float* inner  # shape (unit_count, input_count)
    const float* outer  # shape (unit_count,)
    Py_ssize_t unit_count
    Py_ssize_t input_count


cdef inline inline_void add_units(
    Py_ssize_t unit_count,
    Py_ssize_t first_unit,
    Network network,
    const float* inputs,
    Py_ssize_t length,
    float* scores,
    float* preactivations,
) noexcept nogil:
    """Add the outputs of `unit_count` units to the `scores` of one group of items."""
    cdef const float* weights = network.inner + first_unit * network.input_count
    cdef vec hidden[UNITS_PER_TILE * GROUP_SIZE]
    cdef vec values
    cdef float weight
    cdef Py_ssize_t u, unit, input_index, k
    for k in range(unit_count * GROUP_SIZE):
        hidden[k] = splat(0)
    for input_index in range(network.input_count):
        for k in range(GROUP_SIZE):
            values = load(inputs + input_index * length + k * LANES)
            for u in range(unit_count):
                weight = weights[u * network.input_count + input_index]
                hidden[u * GROUP_SIZE + k] += weight * values
    for u in range(unit_count):
        unit = first_unit + u
        for k in range(GROUP_SIZE):
            values = hidden[u * GROUP_SIZE + k]
            if preactivations:
                store(preactivations + unit * length + k * LANES, values)
            if unit:
                values = maximum(values, splat(0))
            store(scores + k * LANES, load(scores + k * LANES) + network.outer[unit] * values)


cdef inline void run_forward(
    Network network, const float* inputs, Py_ssize_t length, float* scores, float* preactivations
) noexcept nogil:
    """Write the `scores` of one list, and write h to `preactivations` unless that is NULL."""
    cdef Py_ssize_t group, start, unit, k
    cdef float* group_preactivations
    for group in range(length // (GROUP_SIZE * LANES)):
        start = group * GROUP_SIZE * LANES
        group_preactivations = preactivations + start if preactivations else NULL
        for k in range(GROUP_SIZE):
            store(scores + start + k * LANES, splat(0))
        unit = 0
        while unit + UNITS_PER_TILE <= network.unit_count:
            add_units(
                UNITS_PER_TILE, unit, network, inputs + start, length, scores + start,
                group_preactivations,
            )
            unit += UNITS_PER_TILE
        for k in range(unit, network.unit_count):
            add_units(1, k, network, inputs + start, length, scores + start, group_preactivations)


def compute_scores(
    const float[:, ::1] inputs, const float[:, ::1] inner, const float[::1] outer, float[::1] out
):
    """Write the scores of the list `inputs`, which may have any length, to `out`."""
    if inputs.shape[0] != inner.shape[1]:
        raise ValueError(f"the network takes {inner.shape[1]} inputs, not {inputs.shape[0]}")
    cdef Network network = Network(&inner[0, 0], &outer[0], outer.shape[0], inputs.shape[0])
    cdef float* block = <float*> calloc(network.input_count * BLOCK_SIZE, sizeof(float))
    if not block:
        raise MemoryError
    cdef float scores[BLOCK_SIZE]
    cdef Py_ssize_t input_index, size
    cdef Py_ssize_t start = 0
    with nogil:
        while start < inputs.shape[1]:
            size = min(<Py_ssize_t> BLOCK_SIZE, inputs.shape[1] - start)
            for input_index in range(network.input_count):
                copy_block(block + input_index * BLOCK_SIZE, &inputs[input_index, start], size)
            run_forward(network, block, BLOCK_SIZE, scores, NULL)
            copy_block(&out[start], scores, size)
            start += size
    free(block)


cdef inline void copy_block(float* target, const float* source, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t v
    if size < BLOCK_SIZE:
        memcpy(target, source, size * sizeof(float))
        return
    for v in range(BLOCK_SIZE // LANES):
        store(target + v * LANES, load(source + v * LANES))


cdef struct RankSums:
    float rank  # of sample_weight * sigmoid(margin)
    float odds  # of sample_weight * exp(margin)


cdef inline RankSums compute_rank_sums(
    const float* scores,
    const float* sample_weights,
    Py_ssize_t length,
    Py_ssize_t item,
    float* rank_gradients,
    float* odds_gradients,
) noexcept nogil:
    """Return two sums over one list, whose margins are the scores minus `scores[item]`.

    The last two arrays receive the derivative of each term with respect to its score.
    """
    cdef Py_ssize_t k
    cdef vec odds, probability, weighted
    cdef vec rank_sum = splat(0)
    cdef vec odds_sum = splat(0)
    for k in range(length // LANES):
        odds = approximate_exp(clamp(load(scores + k * LANES) - scores[item], 30))
        probability = odds / (odds + splat(1))
        weighted = probability * load(sample_weights + k * LANES)
        rank_sum += weighted
        store(rank_gradients + k * LANES, weighted - weighted * probability)
        weighted = odds * load(sample_weights + k * LANES)
        odds_sum += weighted
        store(odds_gradients + k * LANES, weighted)
    return RankSums(sum_lanes(rank_sum), sum_lanes(odds_sum))


cdef inline void run_backward(
    Network network,
    const float* inputs,
    Py_ssize_t length,
    const float* score_gradients,
    float* preactivations,
    double* unit_gradients,
) noexcept nogil:
    """Add to `unit_gradients` the inputs times the score gradients, where each unit is active.

    `preactivations` comes from `run_forward`, and is overwritten.
    """
    cdef Py_ssize_t unit, input_index, k
    cdef float* gated
    cdef float gradient
    for unit in range(network.unit_count):
        gated = preactivations + unit * length
        for k in range(length):
            gradient = score_gradients[k]
            gated[k] = gradient if (unit == 0) | (gated[k] > 0) else 0
        for input_index in range(network.input_count):
            unit_gradients[unit * network.input_count + input_index] += dot(
                gated, inputs + input_index * length, length
            )


def compute_rank_loss(
    const float[:, :, ::1] lists,
    const float[:, ::1] sample_weights,
    const float[:, ::1] loss_weights,
    const float[:, ::1] min_ranks,
    float cutoff,
    float top_weight,
    const float[:, ::1] inner,
    const float[::1] outer,
    double[:, ::1] unit_gradients=None,
):
    """Return the sum over items of loss_weight * (ln(1 + e) - top_weight cutoff / (cutoff + r)).

    Both e and r are the item's value in `min_ranks` plus a weighted sum over the negatives: e of
    the exponentials of their margins over the item, and r of the sigmoids. `lists` has shape
    (list_count, input_count, length), and the next three arrays have shape (list_count, length).

    Unless `unit_gradients` is None, its row u gains the gradient with respect to `inner[u]`,
    divided by `outer[u]`.
    """
    cdef Network network = Network(&inner[0, 0], &outer[0], outer.shape[0], lists.shape[1])
    cdef Py_ssize_t row, item, k, d
    cdef Py_ssize_t length = lists.shape[2]
    cdef float[:, ::1] scratch = np.empty((4 + network.unit_count, length), np.float32)
    cdef float* scores = &scratch[0, 0]
    cdef float* score_gradients = &scratch[1, 0]
    cdef float* rank_gradients = &scratch[2, 0]
    cdef float* odds_gradients = &scratch[3, 0]
    cdef float* preactivations = &scratch[4, 0]
    cdef float weight, rank, odds, gain, rank_derivative, odds_derivative
    cdef RankSums sums
    cdef vec gradients, gradient_sum
    cdef double loss = 0
    cdef bint needs_gradient = unit_gradients is not None
    with nogil:
        for row in range(lists.shape[0]):
            run_forward(network, &lists[row, 0, 0], length, scores, preactivations)
            for k in range(length):
                score_gradients[k] = 0
            for item in range(length):
                weight = loss_weights[row, item]
                if not weight:
                    continue
                sums = compute_rank_sums(
                    scores, &sample_weights[row, 0], length, item, rank_gradients, odds_gradients
                )
                rank = min_ranks[row, item] + sums.rank
                odds = min_ranks[row, item] + sums.odds
                gain = top_weight * cutoff / (cutoff + rank)
                loss += weight * (log1pf(odds) - gain)
                rank_derivative = weight * gain / (cutoff + rank)
                odds_derivative = weight / (1 + odds)
                gradient_sum = splat(0)
                for k in range(length // LANES):
                    d = k * LANES
                    gradients = rank_derivative * load(rank_gradients + d)
                    gradients += odds_derivative * load(odds_gradients + d)
                    gradient_sum += gradients
                    store(score_gradients + d, load(score_gradients + d) + gradients)
                score_gradients[item] -= sum_lanes(gradient_sum)
            if needs_gradient:
                run_backward(
                    network, &lists[row, 0, 0], length, score_gradients, preactivations,
                    &unit_gradients[0, 0],
                )
    return loss
