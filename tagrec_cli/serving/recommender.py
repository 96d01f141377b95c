"""The `Recommender`, which serves a trained model to the command line and the Python API."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

lazy import pandas as pd

from tagrec_cli.data.ids import format_id
from tagrec_cli.models import Model
from tagrec_cli.models.incremental import validate_updatable
from tagrec_cli.models.metadata import ModelMetadata
from tagrec_cli.models.protocols import SupportsEmbeddings
from tagrec_cli.models.storage import load_model, save_model
from tagrec_cli.retrieval.ranker import Ranker
from tagrec_cli.serving.arguments import (
    Expressions,
    Ids,
    build_rules,
    format_ids,
    parse_weighted_ids,
    select_entity_type,
)
from tagrec_cli.serving.audience import iter_audiences
from tagrec_cli.serving.errors import RequestError
from tagrec_cli.serving.predictions import predict_scores
from tagrec_cli.serving.recommendations import find_top_items, find_top_lists, iter_recommendations
from tagrec_cli.serving.request import Request
from tagrec_cli.serving.rules import NO_RULES, ItemRules
from tagrec_cli.serving.similar import iter_similar
from tagrec_cli.serving.summary import summarize_model
from tagrec_cli.serving.tag_suggestions import recommend_tags
from tagrec_cli.serving.top_k import Columns
from tagrec_cli.serving.updates import is_full_fit_due, update_model
from tagrec_cli.support import threads
from tagrec_cli.support.cache import Cache
from tagrec_cli.support.errors import InputError, TagrecError
from tagrec_cli.support.files import FileVersion, get_file_version, lock_file
lazy from tagrec_cli.serving import inputs
lazy from tagrec_cli.serving.update_tables import UpdateTables, read_update_frames
lazy from tagrec_cli.serving.vector_files import write_vectors

NO_USER_MESSAGE = (
    "Specify a user or, for a cold-start user, at least one item or tag, a basket, or anonymous."
)


class Recommender:
    """A trained model that serves recommendations, predictions and similarity queries.

    `fit` and `load` return one. Reuse it across requests, because the first request builds indexes
    that later ones share. It can be queried from several threads at once. Ids may be passed as
    strings or integers, and are returned as strings.
    """

    def __init__(
        self, model: Model, jobs: int | None = None, metadata: ModelMetadata | None = None
    ) -> None:
        """Serve `model` on at most `jobs` CPU cores. `metadata` describes its training data."""
        self.model = model
        self.jobs = jobs
        self.metadata = metadata or ModelMetadata()
        self._ranker = Ranker(model)
        self._similarity_searches = Cache()
        self._is_updated = False
        # The version of each file that this recommender, or one that it was updated from, last
        # read or wrote.
        self._file_versions: dict[Path, FileVersion | None] = {}

    @classmethod
    def load(cls, path: Path, jobs: int | None = None) -> Recommender:
        """Load the model file at `path`, to be served on at most `jobs` CPU cores."""
        # The version is read first, so that `save` detects a replacement during loading too.
        version = get_file_version(path)
        model, metadata = load_model(path)
        recommender = cls(model, jobs, metadata)
        recommender._file_versions[path.resolve()] = version
        return recommender

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the recommender without the indexes that requests have built."""
        state = {"_is_updated": self._is_updated, "_file_versions": self._file_versions}
        return type(self), (self.model, self.jobs, self.metadata), state

    # The Python API

    def recommend(
        self,
        users: Ids | None = None,
        n: int = 10,
        *,
        items: Ids | Mapping[Any, float] | None = None,
        tags: Ids | Mapping[Any, float] | None = None,
        basket: Ids | None = None,
        anonymous: bool = False,
        context: Mapping[str, object] | None = None,
        new_items: pd.DataFrame | Sequence[pd.DataFrame] | None = None,
        diversity: float = 0,
        explain: bool = False,
        fallback: bool = False,
        only: Ids | None = None,
        exclude: Ids = (),
        with_tags: Ids = (),
        without_tags: Ids = (),
        where: Expressions | None = None,
        max_per: Mapping[str, int] | None = None,
        among_old: bool = False,
        tags_for: Ids | None = None,
    ) -> pd.DataFrame:
        """Return the top `n` items for each of `users`, or for every user by default.

        The columns are `user`, `rank`, `item` and `score`, and `name` if the items have names.

        `items` and `tags` describe a cold-start user, or extend the history of one known user. As
        dicts, they map items to values and tags to counts. `context` maps the names of context
        features to their values. With `fallback`, an unknown user gets popular items instead of
        an `InputError`.

        `basket` asks for the items that are bought together with these, for one user or for a
        cold-start user. `anonymous` asks for a visitor with no history.

        `only` and `exclude` are an allowlist and a blocklist of items. `with_tags` allows, and
        `without_tags` excludes, the items that have any of these tags. `where` has comparisons of
        item attributes, such as "price<30", which an item must all pass. `max_per`, such as
        {"brand": 2}, limits the items that share a value of an attribute.

        `new_items` is a table of cold-start items, or a list of tables. Each has the column `item`
        and either `tag` (optionally with `count`), or the model's item attributes, or both. Only
        these items are ranked, unless `among_old` is true.

        `diversity`, from 0 to 1, trades score for tag diversity by maximal marginal relevance.
        `explain` adds the column `explanation`, with the largest contributions to each score.

        A model with `target: tag` recommends tags for each item in `tags_for`. The columns are
        then `user`, `item`, `rank`, `tag` and `score`.
        """
        parsed_new_items = None
        if new_items is not None:
            parsed_new_items = inputs.read_new_item_frames(
                new_items, self.metadata.input_schema, self.model.catalog
            )
        request = Request(
            users=None if users is None else format_ids(users),
            items=parse_weighted_ids(items, "items"),
            tags=parse_weighted_ids(tags, "tags"),
            n=n,
            context=context,
            new_items=parsed_new_items,
            diversity=diversity,
            explain=explain,
            fallback=fallback,
            rules=build_rules(only, exclude, with_tags, without_tags, where, max_per),
            among_old=among_old,
            basket=() if basket is None else format_ids(basket),
            anonymous=anonymous,
        )
        is_cold_start = users is None and not (items is tags is basket is None)
        if is_cold_start and not (request.items or request.tags or request.basket or anonymous):
            raise InputError(
                "A cold-start user needs at least one item or tag. For a visitor with no history, "
                "pass anonymous=True."
            )
        with threads.limit_cores(self.jobs):
            if tags_for is not None:
                batches = recommend_tags(
                    self.iter_recommendations, self.model.catalog, request, format_ids(tags_for)
                )
                return _build_frame(batches, ["user", "item", "rank", "tag", "score"])
            return _build_frame(
                self.iter_recommendations(request), ["user", "rank", "item", "score"]
            )

    def top(
        self,
        user: str | float | None = None,
        n: int = 10,
        *,
        items: Ids | Mapping[Any, float] | None = None,
        tags: Ids | Mapping[Any, float] | None = None,
        basket: Ids | None = None,
        anonymous: bool = False,
        context: Mapping[str, object] | None = None,
        fallback: bool = False,
        only: Ids | None = None,
        exclude: Ids = (),
        with_tags: Ids = (),
        without_tags: Ids = (),
        where: Expressions | None = None,
        max_per: Mapping[str, int] | None = None,
    ) -> tuple[list[str], list[float]]:
        """Return the ids and the scores of one user's top `n` items, as two lists.

        The arguments and the ranking are those of `recommend`. The latency is lower, because no
        DataFrame is built.
        """
        users = None if user is None else [format_id(user)]
        # Keyword arguments would take longer than these assignments.
        request = Request(users, (), (), n, context)
        request.fallback = fallback
        request.anonymous = anonymous
        request.rules = build_rules(only, exclude, with_tags, without_tags, where, max_per)
        if not (items is tags is basket is None):
            request.items = parse_weighted_ids(items, "items")
            request.tags = parse_weighted_ids(tags, "tags")
            request.basket = () if basket is None else format_ids(basket)
        if users is None and not (request.items or request.tags or request.basket or anonymous):
            raise RequestError(NO_USER_MESSAGE, "user")
        if self.is_single_threaded:  # limiting the cores would take longer than the request
            return find_top_items(self._ranker, request)
        with threads.limit_cores(self.jobs):
            return find_top_items(self._ranker, request)

    def similar(
        self,
        items: Ids | None = None,
        n: int = 10,
        *,
        users: Ids | None = None,
        tags: Ids | None = None,
        only: Ids | None = None,
        exclude: Ids = (),
        with_tags: Ids = (),
        without_tags: Ids = (),
        where: Expressions | None = None,
        max_per: Mapping[str, int] | None = None,
    ) -> pd.DataFrame:
        """Return the `n` nearest neighbors of each of `items`, `users` or `tags`.

        The default is every item. The columns are the query id, `rank`, `similar` and `score`, and
        `name` for items that have names. The score is the cosine similarity of the model's
        embeddings or, if it has none, of the interactions and tags in its training data. The
        filtering rules are those of `recommend`, and apply to similar items.
        """
        entity_type, ids = select_entity_type(items, users, tags)
        rules = build_rules(only, exclude, with_tags, without_tags, where, max_per)
        with threads.limit_cores(self.jobs):
            batches = self.iter_similar(entity_type, ids, n, rules)
            return _build_frame(batches, [entity_type, "rank", "similar", "score"])

    def audience(self, items: Ids, n: int = 10) -> pd.DataFrame:
        """Return the `n` users who are most likely to want each of `items`, and do not have it.

        The columns are `item`, `rank`, `user` and `score`. The score is comparable across users:
        it is the user's estimated propensity, as a multiple of the mean over all eligible users.
        """
        with threads.limit_cores(self.jobs):
            batches = self.iter_audiences(format_ids(items), n)
            return _build_frame(batches, ["item", "rank", "user", "score"])

    def vectors(self) -> dict[str, pd.DataFrame]:
        """Return the embeddings under the keys "user", "item" and, if the model has them, "tag".

        Each DataFrame is indexed by id. The dot product of a user's row and an item's row is their
        score. A model that does not score by dot products raises `InputError`.
        """
        if not isinstance(self.model, SupportsEmbeddings) or not self.model.has_dot_product_scores:
            raise InputError(
                f"'{self.model.key}' has no vectors whose dot products are its scores. Use a "
                "factor model such as balanced_mf."
            )
        frames = {}
        for entity_type, embeddings in self.model.get_embeddings().items():
            ids = self.model.catalog.get_id_index(entity_type).ids[: len(embeddings)]
            index = pd.Index(ids, name=entity_type)
            frames[entity_type] = pd.DataFrame(embeddings, index).add_prefix("v")
        return frames

    def export(self, folder: str | Path) -> list[Path]:
        """Write `vectors()` as CSV files in the directory `folder`, and return their paths."""
        return write_vectors(self.vectors(), Path(folder))

    def predict(
        self, pairs: pd.DataFrame, columns: Mapping[str, str] | None = None
    ) -> pd.DataFrame:
        """Return the score or the predicted rating for each user-item row of `pairs`.

        The result has the index of `pairs`, and the columns `user`, `item` and `score`. Context
        features are read from the columns with their names, or derived from `time`. `columns` maps
        a role such as "user" to its column, if that differs from the training data.
        """
        parsed_pairs, context = inputs.read_pair_frame(
            pairs, self.metadata.input_schema, self.model.catalog.features, columns or {}
        )
        with threads.limit_cores(self.jobs):
            return pd.DataFrame(self.predict_columns(parsed_pairs, context), index=pairs.index)

    def update(
        self,
        interactions: pd.DataFrame | None = None,
        tags: pd.DataFrame | None = None,
        items: pd.DataFrame | None = None,
        *,
        users: pd.DataFrame | None = None,
        columns: Mapping[str, str | None] | None = None,
    ) -> Recommender:
        """Return a new recommender that is incrementally updated, without a full fit.

        `interactions` and `tags` are added to the model's data. `users` and `items` provide
        attributes and item names. The tables are read like the training data; `columns` maps a
        role such as "user" to its column, if that differs. This recommender remains unchanged.
        """
        validate_updatable(self.model)
        arguments = {"interactions": interactions, "tags": tags, "users": users, "items": items}
        frames = {name: frame for name, frame in arguments.items() if frame is not None}
        new_rows = read_update_frames(
            frames, self.metadata.input_schema, self.model.catalog, columns or {}
        )
        return self.apply_update(new_rows)

    @property
    def needs_full_fit(self) -> bool:
        """Whether to retrain, because updates have added more than 25% to the pairs or items."""
        return is_full_fit_due(self.model.catalog, self.metadata)

    def info(self) -> dict[str, Any]:
        """Return the model's key, the size of its data, its latest timestamp and its updates.

        `pair_growth` and `item_growth` are the shares that updates have added since the full fit.
        """
        return summarize_model(self.model, self.metadata)

    def save(self, path: str | Path) -> None:
        """Write the model file `path` atomically.

        An updated model raises `TagrecError` if another writer has replaced that file since the
        model was loaded from it.
        """
        with lock_file(Path(path)):
            self.save_locked(Path(path))

    # The same operations on parsed input, which the command line calls too

    def iter_recommendations(self, request: Request) -> Iterator[Columns]:
        """Yield the rows of `recommend` for `request`, in batches."""
        return iter_recommendations(self._ranker, request)

    def find_top_lists(self, users: Sequence[str], n: int) -> list[tuple[list[str], list[float]]]:
        """Return the result of `top` for each of a few `users`, from one search."""
        return find_top_lists(self._ranker, Request(users, n=n))

    def iter_similar(
        self, entity_type: str, ids: Sequence[str] | None, n: int, rules: ItemRules = NO_RULES
    ) -> Iterator[Columns]:
        """Yield the rows of `similar` in batches, for `ids` or else for all of `entity_type`."""
        return iter_similar(self._ranker, self._similarity_searches, entity_type, ids, n, rules)

    def iter_audiences(self, ids: Sequence[str], n: int) -> Iterator[Columns]:
        """Yield the rows of `audience` for the items `ids`, in batches."""
        return iter_audiences(self.model, ids, n)

    def predict_columns(self, pairs: pd.DataFrame, context: pd.DataFrame) -> Columns:
        """Return the columns of `predict` for parsed `pairs` and their `context`."""
        columns: Columns = {}
        for entity_type in ("user", "item"):
            ids = pairs[entity_type].cat
            columns[entity_type] = ids.categories.to_numpy(object)[ids.codes]
        columns["score"] = predict_scores(self._ranker, pairs, context)
        return columns

    def apply_update(self, new_rows: UpdateTables) -> Recommender:
        """Return the result of `update` for the parsed tables in `new_rows`."""
        with threads.limit_cores(self.jobs):
            model, metadata = update_model(self.model, self.metadata, new_rows)
        recommender = Recommender(model, self.jobs, metadata)
        recommender._is_updated = True
        recommender._file_versions = self._file_versions.copy()
        return recommender

    def save_locked(self, path: Path) -> None:
        """Write the model file like `save`. The caller must already hold the lock on `path`."""
        version = get_file_version(path)
        expected_version = self._file_versions.get(path.resolve(), version)
        if self._is_updated and version and version != expected_version:
            raise TagrecError(
                f"{path} was replaced after this model was loaded from it, and saving would "
                "discard that change. Load the file and update it again, or save to another path."
            )
        save_model(self.model, path, self.metadata)
        self._file_versions[path.resolve()] = get_file_version(path)

    @cached_property
    def is_single_threaded(self) -> bool:
        """Whether a single request uses neither worker threads nor BLAS."""
        with threads.limit_cores(self.jobs):
            retriever = self._ranker.retriever
            return retriever is not None and retriever.is_single_threaded


def _build_frame(batches: Iterable[Columns], empty_columns: list[str]) -> pd.DataFrame:
    """Concatenate `batches`. If there are none, return an empty frame with `empty_columns`."""
    frames = [pd.DataFrame(columns, copy=False) for columns in batches]
    if not frames:
        return pd.DataFrame(columns=empty_columns)
    if len(frames) == 1:
        return frames[0]
    return pd.concat(frames, ignore_index=True)
