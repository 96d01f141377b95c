"""Parsed tables whose ids are still text. Every reader and built-in dataset produces these."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from tagrec_cli.data.deduplication import compute_input_hashes
from tagrec_cli.data.feedback import ValueKind
from tagrec_cli.io.input_schema import InputSchema
from tagrec_cli.support.arrays import Floats, Ints


@dataclass(frozen=True)
class RawData:
    """The tables of a dataset. Text columns are categoricals of str, with categories in any order.

    interactions: `user` and `item` (text); optionally `value` (finite float64), `time` (float64
        epoch seconds, UTC), `utc_offset` (the seconds by which a row's time zone is ahead) and
        `session` (text). If each session is a user, its id is in `user` alone.
    context: A row for each interaction. A float column is a numeric feature and a text column a
        categorical one. NaN is a missing value in both.
    tags: For each source, `tag` and one or both of `user` and `item` (text); optionally `count`
        (positive float64) and `time` (NaN where a row has none). Without `user`, the categories
        of `item` include the items that have no tag.
    items: `item`; optionally `name` (text) and `available_from` (epoch seconds, or -inf).
    values: The kind of `value`, if the dataset or the column's name determines it.
    user_attributes, item_attributes: `user` or `item` (text), and a column for each attribute,
        typed like those of `context`. A user or an item may have several rows.
    has_published_catalog: True for built-in datasets, whose item files declare no further items.
    has_position_times: Whether `time` holds positions, which order one user's rows only.
    has_derived_positions: Whether those positions count the items of this table's lists from 0,
        so that they must be shifted to follow the positions of an earlier table.
    validation, test: The held-out interactions of a `given` split, with their context.
    schema: How the user's tables were read.
    """

    interactions: pd.DataFrame
    context: pd.DataFrame = field(default_factory=pd.DataFrame)
    tags: tuple[pd.DataFrame, ...] = ()
    items: pd.DataFrame | None = None
    value_kind: ValueKind | None = None
    user_attributes: pd.DataFrame | None = None
    item_attributes: pd.DataFrame | None = None
    has_published_catalog: bool = False
    has_position_times: bool = False
    has_derived_positions: bool = False
    validation: RawData | None = None
    test: RawData | None = None
    schema: InputSchema = field(default_factory=InputSchema)

    def select_attributes(self, names: Collection[str]) -> RawData:
        """Return a copy that has only the user and item attributes in `names`."""

        def select_columns(table: pd.DataFrame | None) -> pd.DataFrame | None:
            return None if table is None else table.filter(["user", "item", *names])

        return replace(
            self,
            user_attributes=select_columns(self.user_attributes),
            item_attributes=select_columns(self.item_attributes),
        )


def create_id_column(numbers: Ints, prefix: str = "") -> pd.Categorical:
    """Convert integers to a column of text ids that start with `prefix`."""
    return pd.Categorical(numbers).rename_categories(lambda number: f"{prefix}{number}")


def compute_list_hashes(interactions: pd.DataFrame, context: Floats) -> Ints:
    """Return one hash of all `interactions`, whose times are derived positions not yet shifted."""
    context_and_positions = np.column_stack([context, interactions["time"]])
    return compute_input_hashes(interactions.drop(columns="time"), context_and_positions)


def concatenate_tables(*tables: pd.DataFrame) -> pd.DataFrame:
    """Concatenate rows, with text columns as categoricals. Columns that a table lacks are null."""
    rows = pd.concat(tables, ignore_index=True)
    return rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))
