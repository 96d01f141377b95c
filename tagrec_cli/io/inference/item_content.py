"""Inference of the columns of `CONTENT_ROLES` in a table of items."""

from tagrec_cli.io.inference.column_inference import ColumnInference
from tagrec_cli.io.inference.column_sample import ColumnSample
from tagrec_cli.io.input_schema import ItemSchema
from tagrec_cli.io.tables.timestamps import parse_timestamps
from tagrec_cli.support.errors import InputError

# A release date is left out, since many items are sold before theirs, or listed long after it.
_LAUNCH_NAME_PATTERN = (
    r"^(date)?(first)?(available|availability|launch(ed)?|listed|golive|onsale)"
    r"(from|since|at|on|date|time|timestamp)?$"
)


def assign_item_content(inference: ColumnInference[ItemSchema]) -> None:
    """Assign each of `CONTENT_ROLES` that the user neither assigned nor disabled."""
    candidates = inference.find_by_pattern(_LAUNCH_NAME_PATTERN)
    date_format = inference.keys.get("date_format")
    inference.assign(
        "available_from", (column for column in candidates if _has_dates(column, date_format))
    )


def _has_dates(column: ColumnSample, date_format: str | None) -> bool:
    """Return whether `column` has timestamps in `date_format`, or else in an unambiguous one."""
    if not column.has_timestamps():
        return False
    try:
        parse_timestamps(column.cells, date_format, None)
    except InputError:
        return False
    return True
