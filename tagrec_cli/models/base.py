"""The base class of all models: typed hyperparameters, training and scoring.

A model keeps what it learns in public attributes, which are saved and loaded for it: arrays, CSR
arrays, numbers, strings, other models, `storable` dataclasses, and lists and dicts of these.
Attributes that start with `_` are not saved. A plug-in saves any other state, such as a network,
through the hooks of `SupportsArrayHooks`.
"""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self, SupportsIndex

import numpy as np

from tagrec_cli.data.catalog import Catalog, get_catalog, get_warm_dataset
from tagrec_cli.data.dataset import Dataset, Task
from tagrec_cli.data.queries import Queries
from tagrec_cli.models.registry import get_model_class
from tagrec_cli.models.scoring import score_pairs_in_batches, validate_scores
from tagrec_cli.models.state import (
    count_array_elements,
    get_common_attributes,
    get_state,
    get_uncached_attributes,
    has_array_hooks,
    is_built_in,
    rebuild_model,
    set_state,
    validate_finite,
    validate_state,
)
from tagrec_cli.retrieval.retrievers import Retriever
from tagrec_cli.support import progress, threads
from tagrec_cli.support.archive import storable
from tagrec_cli.support.arrays import Floats, Ints, Mask, Sparse
from tagrec_cli.support.errors import DivergedError, InputError
from tagrec_cli.support.schema import Section, validate_section
lazy from tagrec_cli.models.incremental import extend_items
lazy from tagrec_cli.models.plugin import (
    adapt_plugin,
    explain_as_inherited,
    score_as_inherited,
    select_candidates,
)
lazy from tagrec_cli.models.protocols import Explanation

type EpochCallback = Callable[[int, Callable[[], Model]], bool]
"""Takes the number of finished epochs and a function that returns the model. True stops the fit."""


@storable("tagrec.model")
class Model:
    """A recommender model. A subclass implements `learn` and `score_items`; the rest has defaults.

    Optional capabilities are in protocols.py, and the plug-in interface is in plugin.py. A plug-in
    may give its attributes any short name, so the methods that it need not know have long ones.
    """

    key: ClassVar[str]
    task: ClassVar[Task]
    uses_tags: ClassVar[bool] = False
    uses_attributes: ClassVar[bool] = False
    uses_context: ClassVar[bool] = False
    uses_order: ClassVar[bool] = False  # whether it needs timestamps
    can_learn_ranking: ClassVar[bool] = False  # whether a rating model takes implicit feedback too
    divergence_parameter: ClassVar[str] = "learning_rate"  # what to lower if a fit diverges

    class Params(Section):
        pass

    params: Any
    catalog: Catalog
    tie_seed: int = 0
    _epoch_callback: EpochCallback | None = None

    def __init__(self, /, **params: Any) -> None:
        self.params = validate_section(self.Params, params, self.key)

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if not is_built_in(cls):
            adapt_plugin(cls)

    # Training

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        """Set the model's attributes from `data`, of which `self.catalog` has the matrices.

        All random numbers must come from `rng`.
        """
        raise NotImplementedError

    def fit(
        self, data: Dataset, seed: int | Sequence[int] = 0, callback: EpochCallback | None = None
    ) -> Self:
        """Learn from `data` without its cold items, and return the model with those added."""

        def add_cold_items(model: Any) -> Any:
            return extend_items(model, get_catalog(data)) if data.cold_item_count else model

        def run_callback(epoch_count: int, get_model: Callable[[], Model]) -> bool:
            if callback is None:
                return False
            return callback(epoch_count, lambda: add_cold_items(get_model()))

        for name in vars(self).keys() - {"params"}:  # a second fit starts from nothing
            delattr(self, name)
        warm_data = get_warm_dataset(data)
        self.catalog = get_catalog(warm_data)
        self.tie_seed = int(np.ravel(seed)[0])
        self._epoch_callback = run_callback
        with threads.limit_cores(), np.errstate(over="ignore", invalid="ignore"):
            self.learn(warm_data, np.random.default_rng(seed))
        del self._epoch_callback
        validate_finite(self)
        return add_cold_items(self)

    def epochs(
        self, publish: Callable[[], None] = lambda: None, count: int | None = None
    ) -> Iterator[int]:
        """Iterate over `count` or `params.epochs` epochs, with a progress bar and early stopping.

        `publish` makes the model ready to score without disturbing training. It runs before each
        validation, and after the last epoch.
        """

        def get_current_model() -> Model:
            self.clear_cached_properties()
            publish()
            return self

        count = count or getattr(self.params, "epochs", None)
        if count is None:
            raise InputError(f"'{self.key}' calls `self.epochs()`, so its Params need `epochs`.")
        with progress.create_bar(self.key, count, "epoch") as bar:
            for epoch in range(count):
                threads.check_interrupt()
                yield epoch
                bar.update()
                if self._epoch_callback and self._epoch_callback(epoch + 1, get_current_model):
                    break
        get_current_model()

    def create_divergence_error(self) -> DivergedError:
        value = getattr(self.params, self.divergence_parameter, None)
        advice = "" if value is None else f" Lower {self.divergence_parameter}, which is {value:g}."
        return DivergedError(f"The fit of '{self.key}' diverged.{advice}")

    # Scoring. Several threads may call these at once.

    def score_items(self, queries: Queries, items: Ints | None = None) -> Floats:
        """Return new scores of shape (query_count, len(items)), or for all items. Higher is better.

        Either all `queries` have their training history, or none has.
        """
        raise InputError(
            f"'{self.key}' needs one of the methods score, score_items and candidates."
        )

    def compute_scores(self, queries: Queries) -> Floats:
        """Return the scores of all items as the kernels need them: finite, float32 and writable."""
        return validate_scores(self, self.score_items(queries), len(queries.users))

    def score_pairs(self, queries: Queries, query_indices: Ints, items: Ints) -> Floats:
        """Return the score of each pair of `query_indices` and `items`."""

        def score_batch(batch: Queries, rows: Ints, batch_items: Ints) -> Floats:
            return self.compute_scores(batch)[rows, batch_items]

        return score_pairs_in_batches(score_batch, queries, query_indices, items)

    def build_retriever(self, tie_order: Ints) -> Retriever | None:
        """Return a retriever for the top-k of `score_items`, or None to have all items scored."""
        return None

    def can_score(self, queries: Queries) -> Mask:
        """Mark the queries that the model has information on. The others get the fallback."""
        return queries.has_positives.copy()

    def get_fallback_scores(self) -> Floats:
        """Return the item scores for queries that the model cannot score."""
        return self.catalog.item_counts.astype(np.float32)

    # What a plug-in inherits of its interface, and may call through `super()`

    def score(self, users: Ints) -> Floats:
        """Return the scores of all items for `users` with their training histories."""
        return score_as_inherited(self, Queries.from_users(self.catalog, users))

    def candidates(self, queries: Queries, count: int) -> Sparse:
        """Return the `count` highest scores of each query, in a matrix over all items."""
        return select_candidates(self, queries, count)

    def explain(self, user: int, items: Ints) -> list[Explanation]:
        """Return the built-in explanations of `items` for `user` with their training history."""
        return explain_as_inherited(self, Queries.from_users(self.catalog, np.array([user])), items)

    def add_users(self, users: Ints) -> None:
        """Extend a plug-in's state to `users`, the last of the catalog. Built-in models fold in."""

    # Describing, copying and storing

    @classmethod
    def get_member_keys(cls, params: Mapping[str, Any]) -> list[str]:
        """Return the keys of the models that an ensemble with these `params` consists of."""
        return []

    @classmethod
    def reads_context(cls, params: Mapping[str, Any]) -> bool:
        member_classes = map(get_model_class, cls.get_member_keys(params))
        return cls.uses_context or any(member.uses_context for member in member_classes)

    def reads_tags(self) -> bool:
        """Return whether the model uses tags with its current hyperparameters."""
        return self.uses_tags

    def count_parameters(self) -> int:
        """Return the number of learned parameters."""
        return count_array_elements(get_state(self))

    def get_details(self) -> dict[str, Any]:
        """Return what the fit selected or found, for `run.json` and the report."""
        return {}

    def copy_with_catalog(self, catalog: Catalog) -> Self:
        """Return a shallow copy with `catalog`, and without cached properties.

        For a new `catalog`, the state behind array hooks is rebuilt, so that a fold-in or an update
        may modify it in place.
        """
        if has_array_hooks(self) and catalog is not self.catalog:
            model = rebuild_model(type(self), get_common_attributes(self) | get_state(self))
        else:
            model = copy.copy(self)
        model.catalog = catalog
        return model

    def clear_cached_properties(self) -> None:
        for name in vars(self).keys() - get_uncached_attributes(self).keys():
            delattr(self, name)

    def __copy__(self) -> Self:
        """Share all attributes except the cached properties, without calling array hooks."""
        model = object.__new__(type(self))
        vars(model).update(get_uncached_attributes(self))
        return model

    def __getstate__(self) -> dict[str, Any]:
        """Pickle a model without its cached properties, which may hold kernel objects."""
        return get_uncached_attributes(self)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Pickle a fitted model through its array hooks, since a network may not be picklable."""
        if has_array_hooks(self) and "catalog" in vars(self):
            return rebuild_model, (type(self), get_common_attributes(self) | get_state(self))
        return super().__reduce_ex__(protocol)

    def stored_fields(self) -> dict[str, Any]:
        validate_state(self)
        return get_state(self) | {
            "key": self.key,
            "params": self.params.model_dump(mode="json"),
            "catalog": self.catalog,
            "tie_seed": self.tie_seed,
        }

    @staticmethod
    def restore(key: str, params: dict[str, Any], **fields: Any) -> Model:
        model = get_model_class(key)(**params)
        set_state(model, fields)
        validate_state(model)
        return model
