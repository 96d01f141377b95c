"""The state of schema inference for one table: which roles have been assigned to which columns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from tagrec_cli.io.file_spec import ROLES, Keys, TableColumns
from tagrec_cli.io.inference.column_sample import ColumnSample
from tagrec_cli.io.input_schema import InteractionSchema, ResolvedFormats, TableSchema
from tagrec_cli.io.tables.checks import KnownIds, validate_join
from tagrec_cli.io.tables.column_names import is_known_column_name, rank_column_name
from tagrec_cli.io.tables.header import create_ambiguous_header_error
from tagrec_cli.io.tables.interactions import OPTIONAL_ROLES, SparseColumnError
from tagrec_cli.io.tables.reader import ParsedTable, read_table
from tagrec_cli.io.tables.strings import FLOAT_ID_PATTERN
from tagrec_cli.io.tables.table import InputTable, normalize_column_name, quote_value
from tagrec_cli.io.tables.time_values import InvalidDateError
from tagrec_cli.support.errors import AmbiguousInputError
from tagrec_cli.support.messages import warn
from tagrec_cli.support.schema import validate_section

MAX_LISTED_COLUMNS = 30  # in an error message
_COLUMN_KEYS = (*ROLES, "attributes")


class ColumnInference[S: TableSchema]:
    """Completes `provided_keys` into `keys`, by assigning roles to the unassigned columns.

    `explicit_roles` are those whose columns the user chose, and so accepted that rows in which they
    are empty are skipped.
    """

    def __init__(
        self,
        schema_type: type[S],
        table: InputTable,
        provided_keys: Mapping[str, Any],
        known_ids: KnownIds | None = None,
    ) -> None:
        self.schema_type = schema_type
        self.table = table
        self.provided_keys = provided_keys
        self.known_ids = known_ids or {}
        self.keys: Keys = dict(provided_keys)
        self.explicit_roles = set(provided_keys)
        sample = table.load_columns(range(len(table.names)), sample=True)
        self.columns = [ColumnSample(cells, index) for index, cells in enumerate(sample)]
        self.row_numbers: list[ColumnSample] = []  # columns that can have no role
        for role in (*_COLUMN_KEYS, "categorical"):  # use the table's spelling of each name
            column_keys = [column.key for column in self.get_assigned(role)]
            if column_keys:
                is_list = isinstance(provided_keys[role], list)
                self.keys[role] = column_keys if is_list else column_keys[0]

    def get_assigned(self, *roles: str) -> list[ColumnSample]:
        """Return the columns that have any of `roles`."""
        column_keys: list[Any] = []
        for role in roles:
            value = self.keys.get(role)
            column_keys += value if isinstance(value, list) else [value]
        return [
            self.columns[self.table.get_column_index(key)] for key in column_keys if key is not None
        ]

    def get_unassigned(self) -> list[ColumnSample]:
        assigned = self.get_assigned(*_COLUMN_KEYS) + self.row_numbers
        return [column for column in self.columns if column not in assigned]

    def get_sole_unassigned(self) -> list[ColumnSample]:
        """Return the unassigned column if there is exactly one, and otherwise an empty list."""
        unassigned = self.get_unassigned()
        return unassigned if len(unassigned) == 1 else []

    def find_by_role(self, role: str, shared_role: str = "") -> list[ColumnSample]:
        """Return the columns whose names are common for `role`, best match first.

        They are unassigned, or have `shared_role`.
        """
        ranks = {}
        for column in self.get_unassigned() + self.get_assigned(shared_role):
            name_rank = rank_column_name(column.name, role)
            if name_rank is not None:
                ranks[column] = name_rank
        return sorted(ranks, key=ranks.__getitem__)

    def find_by_name(self, name: object) -> list[ColumnSample]:
        """Return the unassigned columns whose normalized name equals that of `name`."""
        expected = normalize_column_name(str(name))
        return [
            column
            for column in self.get_unassigned()
            if normalize_column_name(column.name) == expected
        ]

    def find_by_pattern(self, pattern: str) -> list[ColumnSample]:
        """Return the unassigned columns whose normalized names contain a match of `pattern`."""
        return [column for column in self.get_unassigned() if column.matches_name(pattern)]

    def find_candidates(self, *name_roles: str) -> list[ColumnSample]:
        """Return the unassigned columns whose names are common for `name_roles`, best first.

        Without a header, return all unassigned columns from left to right.
        """
        if not self.table.has_header:
            return self.get_unassigned()
        return [column for role in name_roles for column in self.find_by_role(role)]

    def is_determined_by(self, column: ColumnSample, *roles: str) -> bool:
        """Return whether `column` depends functionally on the column of one of `roles`."""
        return any(map(column.is_determined_by, self.get_assigned(*roles)))

    def is_attribute_of(self, column: ColumnSample, *roles: str) -> bool:
        """Return whether `column` describes the user or item, like a birth date or a weight.

        A nearly constant column, such as rare clicks, only seems to be determined by them.
        """
        is_varied = column.values.value_counts(normalize=True).max() < 0.5
        return is_varied and self.is_determined_by(column, *roles)

    def can_join(self, column: ColumnSample, entity_type: str) -> bool:
        """Return whether `column` has any known id of `entity_type`, or no ids are known."""
        if entity_type not in self.known_ids:
            return True
        return bool(column.text.isin(self.known_ids[entity_type]).any())

    def assign(self, role: str, candidates: Iterable[ColumnSample]) -> None:
        """Assign `role` to the first of `candidates`, unless it is assigned or disabled."""
        if role in self.keys:
            return
        if role in ("value", "event") and self.get_assigned("value", "event"):
            return
        column = next(iter(candidates), None)
        if column is not None:
            self.keys[role] = column.key

    def assign_first_match(
        self, role: str, name_roles: list[str], predicate: Callable[[Self, ColumnSample], bool]
    ) -> None:
        """Assign `role` to the first candidate for `name_roles` that satisfies `predicate`."""
        candidates = self.find_candidates(*name_roles)
        self.assign(role, (column for column in candidates if predicate(self, column)))

    def assign_two_columns(self, first_role: str, second_role: str) -> None:
        """In a table of two named columns, give the remaining role to the remaining column.

        Raise if the header may be data: in `ann,book` the second word may be a value.
        """
        if len(self.columns) != 2 or not self.table.has_header:
            return
        deciding_keys = {"header", first_role, second_role}
        is_header_certain = (
            not self.table.has_padded_cells or self.provided_keys.keys() & deciding_keys
        )
        first = self.columns[0]
        is_first_recognized = first in self.get_assigned(first_role) or is_known_column_name(
            first.name
        )
        if not (is_header_certain or is_first_recognized) and not any(
            column.matches_mostly(r".*\d") for column in self.columns
        ):
            raise create_ambiguous_header_error(f"{self.table.source}, first row")
        if self.keys.keys() & deciding_keys:
            self.assign(first_role, self.get_unassigned())
            self.assign(second_role, self.get_unassigned())

    def assign_categorical(self, key: str) -> None:
        """Default `categorical` to the columns under `key` whose numbers are category codes."""
        missing = self.keys.get("missing", ())
        columns = [
            column for column in self.get_assigned(key) if column.has_category_codes(missing)
        ]
        self.keys.setdefault("categorical", [column.key for column in columns])

    def require(self, *roles: str) -> None:
        """Raise unless all `roles` are assigned. Also enable `whole_ids` for ids such as 7.0."""
        for role in roles:
            if not self.get_assigned(role):
                raise self.create_question(role)
        if self.table.has_padded_cells:
            for column in self.get_assigned("user", "item", "session"):
                if column.values.str.match(FLOAT_ID_PATTERN).mean() > 0.9:
                    self.keys.setdefault("whole_ids", True)

    def create_question(self, role: str, reason: str = "") -> AmbiguousInputError:
        """Create the error that asks for the column of `role`. `reason` is a final sentence."""
        listed = ", ".join(map(_describe_column, self.columns[:MAX_LISTED_COLUMNS]))
        question = f"which column holds the {role.removesuffix('s')}s? It has {listed}. {reason}"
        return AmbiguousInputError(f"{self.table.source}: {question.rstrip()}", role)

    def warn_about_inferred_keys(self) -> None:
        """Warn about each inferred key, except for a column that has the name of its role."""
        choices = [
            f"{key}: {value!r}"
            for key, value in self.keys.items()
            if key not in self.provided_keys and value not in (None, key, [])
        ]
        if choices:
            warn(f"{self.table.source}: inferred {', '.join(choices)}.")

    def build_spec(self, /, **overrides: Any) -> TableColumns:
        """Validate `keys` and `overrides` as the config section of a file or a DataFrame."""
        is_file = "path" in self.provided_keys
        spec_type = self.schema_type.file_type if is_file else self.schema_type.columns_type
        return validate_section(spec_type, self.keys | overrides, self.table.source)

    def build_schema(self, formats: ResolvedFormats | None = None, /, **overrides: Any) -> S:
        """Build the schema of `keys` and `overrides`, with `formats` as its default formats."""
        schema = self.schema_type.from_spec(self.build_spec(**overrides), exclude_unset=True)
        return schema if formats is None else schema.with_formats(formats)

    def read(self, formats: ResolvedFormats | None = None, /, **overrides: Any) -> ParsedTable[S]:
        """Read the whole table by `build_schema`, and validate its join with `known_ids`.

        An inferred time column that is ambiguous or sparse is disabled, with a warning.
        """
        schema = self.build_schema(formats, **overrides)
        inferred_roles = set(OPTIONAL_ROLES) - self.explicit_roles
        try:
            parsed = read_table(self.table, schema, inferred_roles=inferred_roles)
        except SparseColumnError as error:
            if error.key != "time":  # an empty value may mean unrated, 0 or 1
                raise AmbiguousInputError(
                    f"{error} Set '{error.key}' to that column to skip those rows, or to '' "
                    "(None in Python) to keep all.",
                    error.key,
                ) from None
            advice = "To skip those rows instead, name that column as 'time'."
            warn(f"The timestamps are ignored. {error} {advice}")
        except AmbiguousInputError as error:
            is_time_provided = self.provided_keys.keys() & {"time", "date_format"}
            if error.key != "date_format" or is_time_provided or not self.get_assigned("time"):
                raise
            if isinstance(error, InvalidDateError):
                advice = "To use no timestamps, set 'time' to '' (None in Python)."
                raise AmbiguousInputError(f"{error} {advice}", error.key) from None
            warn(f"The timestamps are ignored. {error}")
        else:
            validate_join(self.table.source, parsed.rows, self.known_ids)
            return parsed
        self.keys["time"] = None
        return self.read(formats, **overrides)


type InteractionInference = ColumnInference[InteractionSchema]


def _describe_column(column: ColumnSample) -> str:
    if column.has_name:
        return quote_value(column.cells.name)
    return f"{column.index} ({quote_value(column.text.get(0))})"


def describe_unused_columns(inferences: Sequence[ColumnInference[Any]]) -> list[str]:
    """Return a message for each table that has columns without a role in any of `inferences`."""
    used = {
        (inference.table.source, column.index)
        for inference in inferences
        for column in inference.get_assigned(*_COLUMN_KEYS)
    }
    inference_by_source = {inference.table.source: inference for inference in inferences}
    messages = []
    for source, inference in inference_by_source.items():
        fields = inference.table.record_fields.values()
        unused = []
        for column in inference.columns:
            # A named column that is empty in the sample may have values in later rows.
            is_blank = column.values.empty and column.name == f"column_{column.index}"
            has_fields = any(column.index == parent for parent, _ in fields)
            if not (is_blank or has_fields) and (source, column.index) not in used:
                unused.append(repr(column.key))
        if unused:
            messages.append(f"{source}: unused column(s): {', '.join(unused)}.")
    return messages
