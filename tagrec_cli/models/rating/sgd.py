"""The SGD trainer of the tensor models and the factorization machines, and its hyperparameters."""

from collections.abc import Callable, Sequence

import numpy as np

from tagrec_cli.data.dataset import Dataset
from tagrec_cli.kernels import matrices, rating_sgd
from tagrec_cli.models import params
from tagrec_cli.models.rating.factorized import FactorizedRatingModel, define_negatives
from tagrec_cli.models.solvers.sampling import ROWS_PER_CHUNK, BlockGrid, GridCell
from tagrec_cli.models.solvers.shrinkage import Shrinkage, get_variance_ratios
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Floats, Ints, Sparse
from tagrec_cli.support.schema import Section

# The standard deviation of the dot product of initial user and item factors, of any dimension.
INITIAL_PRODUCT_DEVIATION = 0.03
INITIALIZATION_CHUNK_SIZE = 2048  # rows

SHUFFLE_WINDOW_SIZE = 512  # consecutive ratings that are shuffled among themselves
MIN_BLOCKS_FOR_WINDOW = 8  # a grid with this many blocks mixes the ratings enough for that
MIN_RATINGS_PER_COPIED_ROW = 8  # with fewer, copying context embeddings costs more than training

# The variance ratio of the factors is at most this, divided by the mean rating count of a row.
SUFFICIENT_RATING_COUNT = 250
# The shrinkage of the factors relative to that of the biases. With side features the target is a
# regression's prediction, which is closer than the mean.
FACTOR_SHRINKAGE = 0.5
FACTOR_SHRINKAGE_WITH_SIDE_FEATURES = 1.5

# Multiplies `regularization` for implicit feedback, where each sampled negative applies it too.
IMPLICIT_REGULARIZATION_SCALE = 0.25
# A fit has diverged if its mean squared error exceeds this multiple of the rating variance.
MAX_MEAN_SQUARED_ERROR = 3


class SGDParams(Section):
    """The hyperparameters that all rating models trained by SGD share."""

    factors: int = params.define_factors(32)
    epochs: int = params.define_epochs(40)
    learning_rate: float = params.define_learning_rate(0.01, params.define_range(0.002, 0.03))
    regularization: float = params.define_regularization(0.07, params.define_range(0.01, 1))
    shrinkage: float = params.define_loss_weight(
        0.5,
        "How strongly users and items with few ratings are "
        "[shrunk toward the mean](context.md#shrinkage); 0 disables it.",
    )
    negatives: int = define_negatives()


class BiasedParams(SGDParams):
    bias_regularization: float = params.define_loss_weight(
        0.1, "The weight (lambda_b) of the L2 penalty on the biases.", params.define_range(0.01, 1)
    )


class RatingTrainer:
    """The SGD state of a `FactorizedRatingModel`: padded embeddings, and a grid of the ratings."""

    def __init__(
        self,
        model: FactorizedRatingModel,
        data: Dataset,
        rng: np.random.Generator,
        *,
        ratings: Floats,
        context_indices: Ints,
        context_embeddings: Floats,
        has_biases: bool,
        level_indices: Ints | None = None,
        context_center: float = 0,
        side_features: tuple[Sequence[Sparse], Sequence[Sparse]] = ((), ()),
    ) -> None:
        """Prepare to fit the normalized `ratings` of `data`, whose contexts are `context_indices`.

        `context_embeddings` has the initial values. In a factorization machine, context k consists
        of its rows `level_indices[k]`. In a tensor model, `level_indices` is None and context k is
        row k. `side_features` has the feature groups of the warm users, and of the warm items.
        """
        self.model = model
        self.has_biases = has_biases
        self.level_indices = level_indices
        self.context_center = context_center
        self.context_embeddings = matrices.pad_matrix(context_embeddings)
        self.column_count = 1 + model.params.factors

        # Each step that updates a factor or a bias first multiplies it by its decay multiplier.
        self.learning_rate = model.params.learning_rate
        factor_penalty = model.params.regularization
        if data.has_sampled_negatives:
            factor_penalty *= IMPLICIT_REGULARIZATION_SCALE
        bias_penalty = model.params.bias_regularization if has_biases else 0
        self.factor_decay_multiplier = 1 - self.learning_rate * factor_penalty
        self.bias_decay_multiplier = 1 - self.learning_rate * bias_penalty
        if min(self.factor_decay_multiplier, self.bias_decay_multiplier) <= 0:
            raise model.create_divergence_error()  # a step would overshoot the penalty's optimum

        # Without biases, the factors start where their dot product is the mean rating.
        mean_rating = 0 if has_biases else float(ratings.mean(dtype=float))
        user_mean = (abs(mean_rating) / model.params.factors) ** 0.5
        item_mean = user_mean if mean_rating > 0 else -user_mean
        warm_users, warm_items = model.find_warm_indices()
        self.user_embeddings = self._create_embeddings(len(data.users), warm_users, user_mean, rng)
        self.item_embeddings = self._create_embeddings(len(data.items), warm_items, item_mean, rng)

        self.examples = np.column_stack(
            [data.rows.user, data.rows.item, context_indices, ratings.view(np.int32)]
        )
        self.grid = BlockGrid(self.examples, rng)
        # A grid cell has a few ratings of each user. If shuffling keeps them close together, the
        # user's embedding is loaded from memory only once.
        is_mixed = self.grid.block_count >= MIN_BLOCKS_FOR_WINDOW
        self.shuffle_window_size = SHUFFLE_WINDOW_SIZE if is_mixed else len(self.examples)

        self.shrinkages: list[Shrinkage] = []
        if model.params.shrinkage:
            self.shrinkages = self._create_shrinkages(data, side_features, mean_rating)

    def train(self, set_context_embeddings: Callable[[Floats], None]) -> None:
        """Run all epochs, and store the embeddings in the model and by `set_context_embeddings`."""

        def publish_embeddings() -> None:
            warm_users, warm_items = self.model.find_warm_indices()
            user_embeddings = self.user_embeddings[warm_users, : self.column_count]
            item_embeddings = self.item_embeddings[warm_items, : self.column_count]
            self.model.set_embeddings(user_embeddings, item_embeddings)
            set_context_embeddings(self.context_embeddings[:, : self.column_count])

        for _ in self.model.epochs(publish_embeddings):
            for shrinkage in self.shrinkages:
                shrinkage.step()
            loss = sum(map(self._train_round, self.grid.iter_rounds()))
            if np.isnan(loss) or loss > MAX_MEAN_SQUARED_ERROR * len(self.examples):
                raise self.model.create_divergence_error()

    def _create_embeddings(
        self, row_count: int, warm_rows: Ints, factor_mean: float, rng: np.random.Generator
    ) -> Floats:
        """Return a zero matrix with random factors around `factor_mean` in `warm_rows`."""
        factor_count = self.model.params.factors
        embeddings = matrices.create_zero_matrix(row_count, self.column_count)
        # The distribution is uniform, because that is the fastest to sample.
        half_width = 3**0.5 * (INITIAL_PRODUCT_DEVIATION**2 / factor_count) ** 0.25
        for chunk in threads.make_slices(len(warm_rows), INITIALIZATION_CHUNK_SIZE):
            uniform = rng.random((chunk.stop - chunk.start, factor_count), np.float32)
            factors = uniform * (2 * half_width) + (factor_mean - half_width)
            embeddings[warm_rows[chunk], 1 : self.column_count] = factors
        return embeddings

    def _create_shrinkages(
        self, data: Dataset, side_features: Sequence[Sequence[Sparse]], mean_rating: float
    ) -> list[Shrinkage]:
        """Return the shrinkage prior of the user embeddings, and that of the item embeddings."""
        catalog = self.model.catalog
        shrinkage_weight = self.model.params.shrinkage
        ratios = get_variance_ratios(data)

        # Without biases, the sum of the factors acts as a bias that is scaled by the mean rating.
        is_bias_column = np.arange(self.column_count) == 0
        bias_columns = is_bias_column if self.has_biases else ~is_bias_column
        bias_direction = bias_columns / bias_columns.sum() ** 0.5
        bias_scale = 1 if self.has_biases else max(abs(mean_rating), 1)

        def create_shrinkage(
            embeddings: Floats, counts: Ints, variance_ratio: float, groups: Sequence[Sparse]
        ) -> Shrinkage:
            """Return the prior for the users or the items, which have these rating `counts`."""
            # Nearly equal biases say little about the factors, so the factors are shrunk strongly
            # only if ratings are few.
            max_factor_ratio = SUFFICIENT_RATING_COUNT * np.count_nonzero(counts) / counts.sum()
            factor_scale = FACTOR_SHRINKAGE_WITH_SIDE_FEATURES if groups else FACTOR_SHRINKAGE
            factor_ratio = min(*ratios, max_factor_ratio) * factor_scale
            bias_ratio = variance_ratio * bias_scale
            precisions = (shrinkage_weight * bias_ratio, shrinkage_weight * factor_ratio)
            return Shrinkage(
                embeddings, counts, bias_direction, precisions, self.learning_rate, groups
            )

        user_ratio, item_ratio = ratios
        user_groups, item_groups = side_features
        return [
            create_shrinkage(self.user_embeddings, catalog.user_counts, user_ratio, user_groups),
            create_shrinkage(self.item_embeddings, catalog.item_counts, item_ratio, item_groups),
        ]

    def _train_round(self, cells: list[GridCell]) -> float:
        """Train on `cells`, which share no user and no item, and return their squared error.

        The cells do share the context embeddings. Each trains a copy in parallel, and a row then
        changes by the mean of its nonzero updates. If there are so many contexts that copying would
        cost more than training, the cells run sequentially instead.
        """
        min_rating_count = MIN_RATINGS_PER_COPIED_ROW * len(self.context_embeddings)
        if len(cells) < 2 or len(cells[0].rows) < min_rating_count:
            return sum(self._train_cell(cell, self.context_embeddings) for cell in cells)

        copies = [matrices.pad_matrix(self.context_embeddings) for _ in cells]

        def train_copy(index: int) -> float:
            return self._train_cell(cells[index], copies[index])

        loss = sum(threads.run_parallel(train_copy, range(len(cells))))
        updates = np.subtract(copies, self.context_embeddings)
        update_counts = updates.any(axis=2).sum(axis=0).clip(min=1)
        self.context_embeddings += updates.sum(axis=0) / update_counts[:, None]
        return loss

    def _train_cell(self, cell: GridCell, context_embeddings: Floats) -> float:
        """Take one SGD step for each rating of `cell`, and return the sum of the squared errors."""
        loss = 0.0
        for chunk in threads.make_slices(len(cell.rows), ROWS_PER_CHUNK):
            threads.check_interrupt()
            rating_sgd.shuffle_ratings(
                cell.rows, chunk.start, chunk.stop, self.shuffle_window_size, cell.seed
            )
            loss += rating_sgd.train_ratings(
                self.user_embeddings,
                self.item_embeddings,
                context_embeddings,
                self.level_indices,
                cell.rows[chunk],
                self.learning_rate,
                self.factor_decay_multiplier,
                self.bias_decay_multiplier,
                self.has_biases,
                self.context_center,
            )
        return loss
