"""`tagrec init`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from tagrec_cli.cli.text import write_line
from tagrec_cli.support.errors import AmbiguousInputError, InputError
lazy from tagrec_cli.io.init.config_text import format_config, format_summary
lazy from tagrec_cli.io.init.proposal import distribute_columns, propose_config
lazy from tagrec_cli.support import files, messages, threads

_PATH = click.Path(path_type=Path)
_TABLE_NAMES = ("interactions", "tags", "users", "items")
_LIST_KEYS = (
    "context",
    "attributes",
    "text",
    "categorical",
    "missing",
    "unrated",
    "anonymous_users",
)
_COLUMN_ROLES = ("user", "item", "session", "value", "time")
_SEPARATOR_KEYS = ("item_separator", "tag_separator", "list_separator")
_OPTION_BY_KEY = {
    **{f"interactions.{role}": f"--{role} COLUMN" for role in _COLUMN_ROLES},
    "interactions.item_separator": "--item-separator TEXT",
    "interactions.weights": "--weight KIND=NUMBER for each, or --event '' to omit the column",
    "tags.tag": "--tag COLUMN",
    "items.name": "--name COLUMN",
    "users.attributes": "--attribute COLUMN",
}


@click.command()
@click.argument("file", type=_PATH)
@click.option(
    "--tags", type=_PATH, metavar="FILE", multiple=True, help="A file of tags. Repeat for more."
)
@click.option(
    "--users",
    type=_PATH,
    metavar="FILE",
    help="A file of users' attributes, such as age or country.",
)
@click.option(
    "--items",
    type=_PATH,
    metavar="FILE",
    help="A file of item names, attributes, text or vectors. Default: matching names next to FILE.",
)
@click.option(
    "--task",
    type=click.Choice(["ranking", "rating"]),
    help="Default: rating for ratings with context.",
)
@click.option(
    "--user", metavar="COLUMN", help="The column of user ids; '' if there are only sessions."
)
@click.option("--item", metavar="COLUMN", help="The column of item ids.")
@click.option(
    "--session", metavar="COLUMN", help="The column of session, basket or order ids; '' for none."
)
@click.option(
    "--anonymous-user",
    "anonymous_users",
    metavar="ID",
    multiple=True,
    help="A placeholder user id, such as 0 for guests. Repeat for more.",
)
@click.option(
    "--item-separator",
    metavar="TEXT",
    help="The separator between the items in a cell; '' if a cell is one id.",
)
@click.option(
    "--value", metavar="COLUMN", help="The column of counts, ratings or 0/1 labels; '' for none."
)
@click.option(
    "--event", metavar="COLUMN", help="The column of event types, such as view; '' for none."
)
@click.option(
    "--weight",
    "weights",
    metavar="KIND=NUMBER",
    multiple=True,
    help="The weight of an event type.",
)
@click.option(
    "--time",
    "time_columns",
    metavar="COLUMN",
    multiple=True,
    help="The column of dates or positions; '' for none. Repeat to add a column of clock times.",
)
@click.option(
    "--context",
    metavar="COLUMN",
    multiple=True,
    help="A context column; '' for none. Repeat for more.",
)
@click.option(
    "--tag", metavar="COLUMN", multiple=True, help="A column of tags in --tags. Repeat for more."
)
@click.option(
    "--attribute",
    metavar="COLUMN",
    multiple=True,
    help="An attribute in --users or --items. Repeat for more.",
)
@click.option("--name", metavar="COLUMN", help="The column of names in --items.")
@click.option(
    "--text",
    metavar="COLUMN",
    multiple=True,
    help="A column of free text in --items; '' for none. Repeat for more.",
)
@click.option(
    "--embedding", metavar="COLUMN", help="The column of vectors in --items; '' for none."
)
@click.option(
    "--available-from", metavar="COLUMN", help="The column of launch dates in --items; '' for none."
)
@click.option(
    "--set",
    "settings",
    metavar="KEY=VALUE",
    multiple=True,
    help="Any other key of a file, such as decimal=, or tags.item=movie; tags.1.item is that of "
    "the second --tags. Repeat to fill a list.",
)
@click.option(
    "--out", type=_PATH, default="tagrec.yaml", show_default=True, help="The config to write."
)
@click.option("--force", is_flag=True, help="Replace the config if it exists.")
def init(
    file: Path,
    tags: tuple[Path, ...],
    users: Path | None,
    items: Path | None,
    task: str | None,
    anonymous_users: tuple[str, ...],
    weights: tuple[str, ...],
    time_columns: tuple[str, ...],
    context: tuple[str, ...],
    tag: tuple[str, ...],
    attribute: tuple[str, ...],
    name: str | None,
    text: tuple[str, ...],
    embedding: str | None,
    available_from: str | None,
    settings: tuple[str, ...],
    out: Path,
    force: bool,
    **columns: str | None,
) -> None:
    """Write a starter config for your own FILE of plays, purchases or ratings.

    Columns are inferred. Where that fails, give a COLUMN by its name or by its position from 0.
    """
    paths = {"interactions": file}
    paths |= {f"tags.{index}": path for index, path in enumerate(tags)}
    paths |= {section: path for section, path in {"users": users, "items": items}.items() if path}
    _validate_output_path(out, paths.values(), force)

    keys_by_section: dict[str, dict[str, Any]] = {
        section: {"path": path} for section, path in paths.items()
    }
    column_options = columns | {
        "items.name": name,
        "items.embedding": embedding,
        "items.available_from": available_from,
    }
    assignments = [
        f"{key}={column}" for key, column in column_options.items() if column is not None
    ]
    assignments += [f"time={column}" for column in time_columns[:1]]
    assignments += [f"context={column}" for column in context]
    assignments += [f"items.text={column}" for column in text]
    assignments += [f"weights={weight}" for weight in weights]
    for assignment in (*assignments, *settings):
        _apply_setting(assignment, keys_by_section)
    if len(time_columns) > 1:
        keys_by_section["interactions"]["time"] = list(time_columns)
    if anonymous_users:  # here '' is the empty id
        keys_by_section["interactions"]["anonymous_users"] = list(anonymous_users)
    tag_files = {
        section: keys for section, keys in keys_by_section.items() if section.startswith("tags")
    }
    attribute_files = {
        section: keys for section, keys in keys_by_section.items() if section in ("users", "items")
    }

    with messages.log_to_stderr(), suggest_option_on_error(), threads.limit_cores():
        distribute_columns(tag, tag_files, "tag")
        distribute_columns(attribute, attribute_files, "attribute")
        proposal = propose_config(
            keys_by_section["interactions"],
            list(tag_files.values()),
            keys_by_section.get("users"),
            keys_by_section.get("items"),
            task,
        )
    files.write_text(out, format_config(proposal, out))
    write_line(format_summary(proposal, out))


@contextmanager
def suggest_option_on_error() -> Iterator[None]:
    """Extend an `AmbiguousInputError` with the command-line option that sets its key."""
    try:
        yield
    except AmbiguousInputError as error:
        option = _OPTION_BY_KEY.get(error.key, f"--set {error.key}=VALUE")
        raise InputError(f"{error} Give it with {option}.") from None


def _validate_output_path(out: Path, input_paths: Iterable[Path], force: bool) -> None:
    """Raise if `out` is a directory, an input file, or an existing file without `force`."""
    advice = "Give --out a name for the config."
    if out.is_dir():
        raise InputError(f"{out} is a directory. {advice}")
    if out.resolve() in [path.resolve() for path in input_paths]:
        raise InputError(f"{out} is an input file. {advice}")
    if out.exists() and not force:
        raise InputError(f"{out} exists. Replace it with --force, or give another --out.")


def _apply_setting(setting: str, keys_by_section: dict[str, dict[str, Any]]) -> None:
    """Apply one `[SECTION.]KEY=VALUE` to `keys_by_section`. An empty value means None.

    Values stay text, since a column may be named `no` or `2024`.
    """
    name, equals_sign, value = setting.partition("=")
    section, _, key = name.removeprefix("data.").rpartition(".")
    section = {"": "interactions", "tags": "tags.0"}.get(section, section)
    table_name = section.partition(".")[0]
    if not equals_sign or table_name not in _TABLE_NAMES or key == "path":
        raise InputError(
            f"--set {setting!r}: expected interactions.KEY=VALUE, or the same for tags, users or "
            "items."
        )
    if section not in keys_by_section:
        raise InputError(
            f"'{key}' belongs to a file of {table_name}. Name that file with --{table_name}."
        )
    keys = keys_by_section[section]
    if key in ("weights", "field_weights"):
        label, _, weight = value.rpartition("=")
        keys.setdefault(key, {})[label] = weight
    elif key in _LIST_KEYS:
        keys.setdefault(key, []).extend([value] if value else [])
    elif key in _SEPARATOR_KEYS:  # empty means that cells are not split
        keys[key] = value
    else:
        keys[key] = value or None
