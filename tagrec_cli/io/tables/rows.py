"""Parsing steps that all tables share: ids, incomplete rows and features. Rows keep their order."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from tagrec_cli.io.file_spec import AttributeColumns, Column, InteractionColumns
from tagrec_cli.io.tables.numbers import parse_feature_column
from tagrec_cli.io.tables.strings import parse_categories, parse_ids
from tagrec_cli.io.tables.table import InputColumn, InputTable, quote_value
from tagrec_cli.support.arrays import Ints, Mask
from tagrec_cli.support.errors import InputError
from tagrec_cli.support.messages import warn

_ID_ROLES = ("user", "item", "session")
_TOTALS_LABEL = re.compile(
    r"(grand ?|sub ?)?(totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE
)


def load_roles(table: InputTable, roles: Mapping[str, Column]) -> dict[str, InputColumn]:
    """Load the column of each role. Only times and names may share a column with another role.

    A rating that was also a context feature, for example, would leak into its own prediction.
    """
    index_by_role = {role: table.get_column_index(column) for role, column in roles.items()}
    role_by_index: dict[int, str] = {}
    for role, index in index_by_role.items():
        if role in ("time", "name", "available_from"):
            continue
        first_role = role_by_index.setdefault(index, role)
        if first_role != role:
            raise InputError(
                f"{table.source}: column {quote_value(roles[role])} "
                f"is both '{first_role}' and '{role}'."
            )
    indices = list(dict.fromkeys(index_by_role.values()))
    label_indices = set(indices) - {index_by_role.get("value"), index_by_role.get("time")}
    columns = table.load_columns(indices, label_indices)
    if not len(columns[0].values):
        raise InputError(f"{table.source}: has no rows.")
    return {role: columns[indices.index(index)] for role, index in index_by_role.items()}


def pop_ids(
    table: InputTable,
    columns: dict[str, InputColumn],
    whole_ids: bool,
    nullable_roles: Collection[str] = (),
) -> pd.DataFrame:
    """Remove the id columns from `columns`, and return them as a DataFrame.

    Rows without an id, repeated headers and a totals row become null in both. The ids of
    `nullable_roles` may be missing.
    """
    names = {role: columns[role].name for role in _ID_ROLES if role in columns}
    ids = pd.DataFrame(
        {role: parse_ids(columns.pop(role), whole_ids) for role in names}, copy=False
    )
    pa.default_memory_pool().release_unused()
    is_invalid = np.logical_or.reduce(
        [ids[role].array.isna() for role in names if role not in nullable_roles]
    )
    if table.has_padded_cells and all(
        name in ids[role].cat.categories for role, name in names.items()
    ):
        equals_header = [ids[role] == name for role, name in names.items()]
        equals_header += [parse_categories(column) == column.name for column in columns.values()]
        is_invalid |= np.logical_and.reduce(equals_header)
    for role, name in names.items():  # a totals row is the last, with its label in the first cell
        last_id = ids[role].iloc[-1]
        if (
            table.has_padded_cells
            and name == table.names[0]
            and _TOTALS_LABEL.fullmatch(str(last_id))
        ):
            is_invalid[-1] |= (ids[role] == last_id).sum() == 1
    if is_invalid.any():
        row_indices = pa.array(np.arange(len(ids)), mask=is_invalid)
        for key, column in columns.items():
            columns[key] = replace(column, values=column.values.take(row_indices))
        ids.loc[is_invalid] = np.nan
    return ids


def find_complete_rows(
    table: InputTable,
    rows: pd.DataFrame,
    skip_incomplete: bool = True,
    row_indices: Ints | None = None,
) -> Mask:
    """Return the mask of the rows that have no null.

    Incomplete rows cause a warning, or an error if they are the majority or not `skip_incomplete`.
    `row_indices` has the table row of each of `rows`, if lists were expanded.
    """
    null_masks = {}
    for role in rows:
        is_null = rows[role].array.isna()
        if is_null.any():
            null_masks[role] = is_null
    if not null_masks:
        return np.ones(len(rows), bool)
    is_incomplete = np.logical_or.reduce(list(null_masks.values()))
    first_index = int(is_incomplete.argmax())
    count = int(is_incomplete.sum())
    role = next(role for role, is_null in null_masks.items() if is_null[first_index])
    location = table.locate_row(
        first_index if row_indices is None else int(row_indices[first_index])
    )
    example = f"{location} has no {'id' if role in _ID_ROLES else role}"
    if not skip_incomplete or 2 * count > len(rows):
        raise InputError(
            f"{example}; {count:,} of {len(rows):,} rows are incomplete. Check the columns."
        )
    warn(f"{example}. Skipped {count:,} such incomplete row(s) of {len(rows):,}.")
    return ~is_incomplete


def filter_rows(rows: pd.DataFrame, is_kept: Mask) -> pd.DataFrame:
    """Return the rows where `is_kept` is true, without the categories that become unused."""
    if is_kept.all():
        return rows
    rows = rows[is_kept].reset_index(drop=True)
    categorical_columns = {
        name: rows[name].cat.remove_unused_categories() for name in rows.select_dtypes("category")
    }
    return rows.assign(**categorical_columns)


def pop_features(
    table: InputTable,
    columns: dict[str, InputColumn],
    feature_columns: list[Column],
    spec: InteractionColumns | AttributeColumns,
) -> dict[str, object]:
    """Parse context features or attributes into categorical or numeric arrays, by feature name.

    `columns` must hold exactly the `feature_columns`, and is emptied to free their memory.
    """
    categorical_indices = set(map(table.get_column_index, spec.categorical))
    features: dict[str, object] = {}
    for role, key in zip(list(columns), feature_columns, strict=True):
        column = columns.pop(role)
        name = key if isinstance(key, str) else column.name
        if name in features:
            raise InputError(
                f"{table.source}: two columns are named {quote_value(name)}. Rename one."
            )
        if table.get_column_index(key) in categorical_indices:
            features[name] = parse_categories(column, spec.missing)
        else:
            features[name] = parse_feature_column(column, spec.missing, spec.decimal)
    return features
