"""Blend's reranker: a network with one hidden layer, its listwise loss, and its optimizer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np

from tagrec_cli.kernels import network
from tagrec_cli.support.archive import storable
from tagrec_cli.support.arrays import Floats, Ints, Mask

REGULARIZATION = 2  # the weight of the L2 penalty on the distance from the initial weights
HALF_GAIN_RANK = 5  # the rank at which the top-heavy term of the loss has half its gain
TOP_WEIGHT = 6  # of that term
EPOCH_COUNT = 12  # within the limits on the steps
MIN_STEP_COUNT = 100
MAX_STEP_COUNT = 700
LEARNING_RATE = 0.08


@dataclass(frozen=True)
class TrainingBatch:
    """A list of items for each query: its positives (held-out items) and sampled negatives.

    `inputs` has shape (query_count, input_count, list_length), and the other arrays have shape
    (query_count, list_length). Both weights are 0 for the entries that pad a short list.
    """

    inputs: Floats
    negative_weights: Floats  # the number of items that a negative represents; 0 for a positive
    positive_weights: Floats  # the weight of a positive in the loss; 0 for a negative
    min_ranks: Floats  # added to the rank of a positive, whatever its score

    def get_item_inputs(self, mask: Mask) -> Floats:
        """Return a row of inputs for each list entry that `mask` selects."""
        return self.inputs.transpose(0, 2, 1)[mask]

    def select_inputs(self, input_indices: Ints) -> TrainingBatch:
        """Return a copy with only the inputs at `input_indices`."""
        return replace(self, inputs=self.inputs.take(input_indices, axis=1))


@storable("tagrec.reranker")
@dataclass(frozen=True)
class Reranker:
    """A network that maps the inputs x of a (query, item) pair to its score.

    With the hidden weights W, the output weights v and h = W @ x, the score is
    v[0] * h[0] + v[1:] @ max(h[1:], 0): the first unit is linear, and the others are ReLUs. The
    last input is the constant 1, so its weights are the biases.
    """

    hidden_weights: Floats  # W, of shape (unit_count, input_count)
    output_weights: Floats  # v, of shape (unit_count,)

    def __post_init__(self) -> None:
        if (
            self.hidden_weights.shape[:-1] != self.output_weights.shape
        ):  # the kernel does not check this
            raise ValueError(
                f"the reranker's hidden weights of shape {self.hidden_weights.shape} "
                "do not match its "
                f"output weights of shape {self.output_weights.shape}"
            )

    def compute_scores(self, inputs: Floats) -> Floats:
        """Return a score for each row of `inputs`, of shape (pair_count, input_count)."""
        scores = np.empty(len(inputs), np.float32)
        columns = np.ascontiguousarray(inputs.T, np.float32)
        hidden_weights = np.ascontiguousarray(self.hidden_weights, np.float32)
        output_weights = np.ascontiguousarray(self.output_weights, np.float32)
        network.compute_scores(columns, hidden_weights, output_weights, scores)
        return scores

    def compute_input_gradients(self, inputs: Floats) -> Floats:
        """Return the gradient of the score with respect to each row of `inputs`.

        The network is piecewise linear, so a row's dot product with its gradient is its score.
        """
        derivatives = (self.hidden_weights @ inputs.T > 0).astype(np.float32)
        derivatives[0] = 1  # the linear unit
        return np.asarray((derivatives.T * self.output_weights) @ self.hidden_weights)


def add_hidden_units(linear: Reranker, unit_count: int, rng: np.random.Generator) -> Reranker:
    """Return `linear` with `unit_count` ReLUs, which have random input and zero output weights."""
    new_weights = rng.normal(0, 0.3, (unit_count, linear.hidden_weights.shape[1]))
    hidden_weights = np.vstack([linear.hidden_weights, new_weights], dtype=np.float32)
    return Reranker(hidden_weights, np.pad(linear.output_weights, (0, unit_count)))


def compute_loss(
    reranker: Reranker, batch: TrainingBatch, unit_gradients: Floats | None = None
) -> float:
    """Return the weighted sum over the positives of the softmax loss - TOP_WEIGHT k / (k + r).

    Here r is a smooth count of the negatives that outscore the positive, and k is HALF_GAIN_RANK.
    The second term measures the top of the ranking. Alone it would reward amplified noise among
    equally good items, which the softmax loss penalizes. If `unit_gradients` is given, add to each
    row the gradient for that unit's hidden weights, divided by its output weight.
    """
    return network.compute_rank_loss(
        batch.inputs,
        batch.negative_weights,
        batch.positive_weights,
        batch.min_ranks,
        HALF_GAIN_RANK,
        TOP_WEIGHT,
        reranker.hidden_weights,
        reranker.output_weights,
        unit_gradients,
    )


def compute_gradients(reranker: Reranker, batch: TrainingBatch) -> tuple[Floats, Floats]:
    """Return the gradients of the loss with respect to the hidden and the output weights."""
    unit_gradients = np.zeros(reranker.hidden_weights.shape)
    compute_loss(reranker, batch, unit_gradients)
    hidden_gradient = unit_gradients * reranker.output_weights[:, None]
    output_gradient = np.vecdot(unit_gradients, reranker.hidden_weights)
    return hidden_gradient, output_gradient


def train_reranker(initial: Reranker, batches: list[TrainingBatch]) -> Reranker:
    """Minimize the loss plus REGULARIZATION / 2 * |weights - initial weights|^2 with Adam.

    The penalty keeps the weights near `initial` if there is little data. Adam runs on whitened
    inputs, with the decay rates 0.9 and 0.99 and a learning rate that falls linearly to 0.
    """
    positive_inputs = np.concatenate(
        [batch.get_item_inputs(batch.positive_weights > 0) for batch in batches]
    )
    whitening = _compute_whitening_matrix(positive_inputs)
    hidden_weights = initial.hidden_weights.copy()
    output_weights = initial.output_weights.copy()
    unit_count, input_count = hidden_weights.shape
    first_moment = np.zeros((unit_count, input_count + 1))  # the last column is the output layer's
    second_moment = np.zeros_like(first_moment)

    step_count = int(np.clip(EPOCH_COUNT * len(batches), MIN_STEP_COUNT, MAX_STEP_COUNT))
    for step, batch in enumerate(islice(cycle(batches), step_count), 1):
        reranker = Reranker(hidden_weights, output_weights)
        hidden_gradient, output_gradient = compute_gradients(reranker, batch)
        hidden_gradient *= len(batches)
        output_gradient *= len(batches)
        hidden_gradient += REGULARIZATION * (hidden_weights - initial.hidden_weights)
        output_gradient += REGULARIZATION * (output_weights - initial.output_weights)
        gradient = np.column_stack([hidden_gradient @ whitening, output_gradient])

        first_moment += 0.1 * (gradient - first_moment)
        second_moment += 0.01 * (gradient**2 - second_moment)
        unbiased_first_moment = first_moment / (1 - 0.9**step)
        unbiased_second_moment = second_moment / (1 - 0.99**step)
        direction = unbiased_first_moment / (np.sqrt(unbiased_second_moment) + 1e-8)
        update = LEARNING_RATE * (1 - step / step_count) * direction
        hidden_weights -= update[:, :-1] @ whitening.T
        output_weights -= update[:, -1]
    # An input that no positive has would keep its random weights, which then add noise to scores.
    hidden_weights[1:, ~positive_inputs.any(axis=0)] = 0
    return Reranker(hidden_weights, output_weights)


def average_rerankers(rerankers: Sequence[Reranker]) -> Reranker:
    """Return one network whose score is the mean of the scores of `rerankers`."""
    linear_weights = sum(
        reranker.output_weights[0] * reranker.hidden_weights[:1] for reranker in rerankers
    )
    relu_hidden_weights = [reranker.hidden_weights[1:] for reranker in rerankers]
    relu_output_weights = [reranker.output_weights[1:] for reranker in rerankers]
    hidden_weights = np.vstack([linear_weights, *relu_hidden_weights])
    output_weights = np.concatenate([[1], *relu_output_weights], dtype=np.float32)
    return Reranker(hidden_weights, output_weights / len(rerankers))


def _compute_whitening_matrix(inputs: Floats) -> Floats:
    """Return a matrix that decorrelates the columns of `inputs`.

    The members' scores are highly correlated, and the information is in their differences.
    """
    variances, axes = np.linalg.eigh(inputs.T.astype(float) @ inputs / len(inputs))
    return axes / np.sqrt(variances + 0.05)
