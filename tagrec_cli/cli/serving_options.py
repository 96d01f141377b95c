"""The arguments and options that the commands on a model file share."""

from pathlib import Path
from typing import Any

import click

from tagrec_cli.cli.init import suggest_option_on_error
from tagrec_cli.cli.options import PATH_TYPE, CommandFunction, parse_assignments, parse_overrides
from tagrec_cli.support.errors import InputError
lazy from tagrec_cli.serving import inputs
lazy from tagrec_cli.serving.recommender import Recommender
lazy from tagrec_cli.serving.rules import ItemRules

MULTI_VALUE_OPTIONS = (
    "--user",
    "--item",
    "--tag",
    "--context",
    "--with-tag",
    "--without-tag",
    "--tags-for",
    "--basket",
    "--where",
    "--max-per",
)

model_argument = click.argument("model_file", metavar="MODEL", type=PATH_TYPE)
result_count_option = click.option(
    "-n",
    type=click.IntRange(1),
    default=10,
    show_default=True,
    metavar="N",
    help="The number of results per query (top-k).",
)
format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "csv", "jsonl"]),
    default="table",
    show_default=True,
    help="The output format. csv is escaped for spreadsheets; jsonl preserves every id exactly.",
)
schema_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="Set a column or a format of the input file, as in item=artist or header=false.",
)
_RULE_OPTIONS = (
    click.option(
        "--only",
        "only_file",
        type=PATH_TYPE,
        metavar="FILE",
        help="List only the available items in this file's `item` column.",
    ),
    click.option(
        "--exclude",
        "exclude_file",
        type=PATH_TYPE,
        metavar="FILE",
        help="Exclude the items in this file's `item` column.",
    ),
    click.option(
        "--with-tag",
        "with_tags",
        multiple=True,
        metavar="TAG...",
        help="List only items with any of these tags.",
    ),
    click.option(
        "--without-tag",
        "without_tags",
        multiple=True,
        metavar="TAG...",
        help="Exclude items with any of these tags.",
    ),
    click.option(
        "--where",
        multiple=True,
        metavar="EXPRESSION...",
        help="List only items whose attributes pass all these comparisons, as in 'price<30'.",
    ),
    click.option(
        "--max-per",
        multiple=True,
        metavar="ATTRIBUTE=COUNT",
        help="List at most COUNT items with one value of an attribute, as in brand=2.",
    ),
)


class MultiValueCommand(click.Command):
    """A command that accepts `--user a b` for `--user a --user b`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Repeat a multi-value option before each value, up to the next option or model file."""
        expanded_args = []
        current_option = None
        for previous_argument, argument in zip([None, *args], args, strict=False):
            if previous_argument in MULTI_VALUE_OPTIONS:
                current_option = previous_argument
            elif argument.startswith("-") or Path(argument).suffix == ".npz":
                current_option = None
            elif current_option:
                expanded_args.append(current_option)
            expanded_args.append(argument)
        return super().parse_args(ctx, expanded_args)


def add_rule_options(command: CommandFunction) -> CommandFunction:
    """Add the options of the filtering rules, which `read_rules` takes."""
    for option in reversed(_RULE_OPTIONS):
        command = option(command)
    return command


def read_rules(
    recommender: Recommender, overrides: tuple[str, ...], options: dict[str, Any]
) -> ItemRules:
    """Build the rules from a command's `options`, and read their files with the --set keys."""
    only_file = options["only_file"]
    exclude_file = options["exclude_file"]
    allowed_ids = None
    excluded_ids: list[str] = []
    if only_file or exclude_file:  # the schema and the readers take long to import
        schema = recommender.metadata.input_schema
        keys = parse_overrides(overrides)
        with suggest_option_on_error():
            if only_file:
                allowed_ids = inputs.read_item_ids(only_file, schema, keys)
            if exclude_file:
                excluded_ids = inputs.read_item_ids(exclude_file, schema, keys, "exclude")
    return ItemRules(
        allowed_ids,
        excluded_ids,
        options["with_tags"],
        options["without_tags"],
        options["where"],
        _parse_quotas(options["max_per"]),
    )


def _parse_quotas(arguments: tuple[str, ...]) -> dict[str, int]:
    """Parse the ATTRIBUTE=COUNT `arguments` of --max-per."""
    quotas = {}
    for name, count in parse_assignments(arguments, "--max-per").items():
        if not count.strip().isdecimal() or int(count) < 1:
            message = f"the count of '{name}' must be an integer of at least 1, not '{count}'"
            raise click.BadParameter(message, param_hint="--max-per")
        quotas[name.strip()] = int(count)
    return quotas


def validate_model_path(path: Path) -> None:
    """Reject a directory, with an error that lists the model files in it."""
    if path.is_dir():
        model_files = [*sorted(path.glob("full.npz")), *sorted(path.glob("models/*/full.npz"))]
        if model_files:
            advice = f"It contains {', '.join(map(str, model_files))}."
        else:
            advice = "`tagrec train --full` writes one."
        raise InputError(f"{path} is a directory, not a model file. {advice}")


def load_recommender(path: Path) -> Recommender:
    validate_model_path(path)
    return Recommender.load(path)
