"""The commands that print top-k lists from a model file: recommend, similar and audience."""

from pathlib import Path
from typing import Any

import click

from tagrec_cli.cli.init import suggest_option_on_error
from tagrec_cli.cli.options import (
    PATH_TYPE,
    add_runtime_options,
    parse_assignments,
    parse_overrides,
)
from tagrec_cli.cli.serving_options import (
    MultiValueCommand,
    add_rule_options,
    format_option,
    load_recommender,
    model_argument,
    read_rules,
    result_count_option,
    schema_option,
)
lazy from tagrec_cli.cli.output import merge_batches, write_rows
lazy from tagrec_cli.serving import inputs
lazy from tagrec_cli.serving.request import Request
lazy from tagrec_cli.serving.tag_suggestions import recommend_tags


@click.command(cls=MultiValueCommand)
@model_argument
@click.option("--user", "users", multiple=True, metavar="ID...", help="Recommend for these users.")
@click.option("--all", "all_users", is_flag=True, help="Recommend for every user.")
@click.option(
    "--item",
    "items",
    multiple=True,
    metavar="ID...",
    help="The history of a cold-start user, or new positive interactions of one --user.",
)
@click.option(
    "--tag",
    "tags",
    multiple=True,
    metavar="TAG...",
    help="The tags of a cold-start user, or additional tags of one --user.",
)
@click.option(
    "--basket",
    multiple=True,
    metavar="ITEM...",
    help="Recommend what is bought together with these items, optionally for one --user.",
)
@click.option("--anonymous", is_flag=True, help="Recommend for a visitor with no history.")
@result_count_option
@click.option(
    "--context",
    multiple=True,
    metavar="NAME=VALUE",
    help="The value of a context feature, as in device=phone.",
)
@click.option(
    "--explain",
    is_flag=True,
    help="Show the history items, tags and context features that contribute most to each score.",
)
@click.option(
    "--diversity",
    type=click.FloatRange(0, 1),
    default=0.0,
    metavar="X",
    help="Trade score for tag diversity, by maximal marginal relevance (MMR).",
)
@click.option(
    "--new-items",
    "new_item_files",
    type=PATH_TYPE,
    multiple=True,
    metavar="FILE",
    help="Rank only these cold-start items, by their tags or attributes. Repeat for more files.",
)
@click.option(
    "--among-old", is_flag=True, help="Rank the --new-items together with the catalog's items."
)
@add_rule_options
@click.option(
    "--fallback",
    is_flag=True,
    help="Recommend popular items to an unknown user, instead of reporting an error.",
)
@click.option(
    "--tags-for",
    multiple=True,
    metavar="ITEM...",
    help="Recommend tags for these items. Requires a model with `target: tag`.",
)
@schema_option
@format_option
@add_runtime_options
def recommend(
    model_file: Path,
    users: tuple[str, ...],
    all_users: bool,
    items: tuple[str, ...],
    tags: tuple[str, ...],
    basket: tuple[str, ...],
    anonymous: bool,
    context: tuple[str, ...],
    new_item_files: tuple[Path, ...],
    tags_for: tuple[str, ...],
    overrides: tuple[str, ...],
    output_format: str,
    **options: Any,
) -> None:
    """Print top-k recommendations from a model file."""
    if all_users and tags_for:
        raise click.UsageError(
            "--tags-for cannot be combined with --all. Specify users with --user, or omit both "
            "for a user with no history."
        )
    if all_users == bool(users or items or tags or tags_for or basket or anonymous):
        raise click.UsageError(
            "Specify one of --user, --all, --anonymous, --basket, or --item and --tag."
        )
    if overrides and not (new_item_files or options["only_file"] or options["exclude_file"]):
        raise click.UsageError("--set requires an input file: --new-items, --only or --exclude.")

    recommender = load_recommender(model_file)
    catalog = recommender.model.catalog
    new_items = None
    if new_item_files:
        schema = recommender.metadata.input_schema
        with suggest_option_on_error():
            new_items = inputs.read_new_items(
                new_item_files, schema, catalog, parse_overrides(overrides)
            )
    request = Request(
        users=users or None,
        items=items,
        tags=dict.fromkeys(tags),
        context=parse_assignments(context, "--context"),
        new_items=new_items,
        rules=read_rules(recommender, overrides, options),
        basket=basket,
        anonymous=anonymous,
        **{name: options[name] for name in ("n", "explain", "diversity", "among_old", "fallback")},
    )
    if tags_for:
        # The first batch sets a table's column widths, which must fit the tags of every item.
        batches = merge_batches(
            recommend_tags(recommender.iter_recommendations, catalog, request, tags_for)
        )
    else:
        batches = recommender.iter_recommendations(request)
    write_rows(batches, output_format)


@click.command("similar", cls=MultiValueCommand)
@model_argument
@click.option(
    "--item", "items", multiple=True, metavar="ID...", help="Find items similar to each of these."
)
@click.option(
    "--user", "users", multiple=True, metavar="ID...", help="Find users similar to each of these."
)
@click.option(
    "--tag", "tags", multiple=True, metavar="TAG...", help="Find tags similar to each of these."
)
@click.option("--all", "all_items", is_flag=True, help="Find similar items for every item.")
@result_count_option
@add_rule_options
@schema_option
@format_option
@add_runtime_options
def find_similar(
    model_file: Path,
    items: tuple[str, ...],
    users: tuple[str, ...],
    tags: tuple[str, ...],
    all_items: bool,
    n: int,
    overrides: tuple[str, ...],
    output_format: str,
    **rule_options: Any,
) -> None:
    """Print the most similar items, users or tags, by cosine similarity."""
    options = {"item": items, "user": users, "tag": tags}
    ids_by_type = {entity_type: ids for entity_type, ids in options.items() if ids}
    if len(ids_by_type) + all_items != 1:
        raise click.UsageError("Specify one of --item, --user, --tag and --all.")
    if overrides and not (rule_options["only_file"] or rule_options["exclude_file"]):
        raise click.UsageError("--set requires an input file: --only or --exclude.")
    entity_type = next(iter(ids_by_type), "item")
    recommender = load_recommender(model_file)
    rules = read_rules(recommender, overrides, rule_options)
    batches = recommender.iter_similar(entity_type, ids_by_type.get(entity_type), n, rules)
    write_rows(batches, output_format)


@click.command("audience", cls=MultiValueCommand)
@model_argument
@click.option(
    "--item",
    "items",
    multiple=True,
    required=True,
    metavar="ID...",
    help="Find the audience of each of these items.",
)
@result_count_option
@format_option
@add_runtime_options
def find_audience(model_file: Path, items: tuple[str, ...], n: int, output_format: str) -> None:
    """Print the users who are most likely to want an item, and do not have it.

    A score of 3 means that the user is estimated to be three times as likely to want the item as
    the average such user.
    """
    write_rows(load_recommender(model_file).iter_audiences(items, n), output_format)


COMMANDS = (recommend, find_similar, find_audience)
