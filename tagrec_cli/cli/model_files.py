"""The commands that read or write whole tables for a model file: predict, export and update."""

from pathlib import Path

import click

from tagrec_cli.cli.init import suggest_option_on_error
from tagrec_cli.cli.options import PATH_TYPE, add_runtime_options, parse_overrides
from tagrec_cli.cli.serving_options import (
    format_option,
    load_recommender,
    model_argument,
    schema_option,
)
from tagrec_cli.cli.text import write_line
lazy from tagrec_cli.cli.output import write_rows
lazy from tagrec_cli.models.incremental import validate_updatable
lazy from tagrec_cli.serving import inputs
lazy from tagrec_cli.serving.top_k import MAX_BATCH_ROWS
lazy from tagrec_cli.serving.update_tables import read_update_files
lazy from tagrec_cli.support import threads
lazy from tagrec_cli.support.files import lock_file


@click.command()
@model_argument
@click.argument("pairs_file", type=PATH_TYPE)
@schema_option
@format_option
@add_runtime_options
def predict(
    model_file: Path, pairs_file: Path, overrides: tuple[str, ...], output_format: str
) -> None:
    """Predict a score or a rating for each user-item pair in a file.

    The model's context features are read from the columns with the same names.
    """
    recommender = load_recommender(model_file)
    schema = recommender.metadata.input_schema
    features = recommender.model.catalog.features
    with suggest_option_on_error():
        pairs, context = inputs.read_pairs(pairs_file, schema, features, parse_overrides(overrides))
    columns = recommender.predict_columns(pairs, context)
    batches = (
        {name: values[rows] for name, values in columns.items()}
        for rows in threads.make_slices(len(pairs), MAX_BATCH_ROWS)
    )
    write_rows(batches, output_format)


@click.command()
@model_argument
@click.argument("output_directory", metavar="DIR", type=PATH_TYPE)
@add_runtime_options
def export(model_file: Path, output_directory: Path) -> None:
    """Export a model's user, item and tag embeddings as CSV files."""
    for path in load_recommender(model_file).export(output_directory):
        write_line(str(path))


@click.command()
@model_argument
@click.argument("interactions", metavar="[FILE]", type=PATH_TYPE, required=False)
@click.option(
    "--tags",
    type=PATH_TYPE,
    metavar="FILE",
    help="New tag assignments, for existing or new users and items.",
)
@click.option(
    "--users", type=PATH_TYPE, metavar="FILE", help="Attributes of existing or new users."
)
@click.option(
    "--items", type=PATH_TYPE, metavar="FILE", help="Attributes or names of existing or new items."
)
@click.option(
    "--out",
    "output_file",
    type=PATH_TYPE,
    required=True,
    metavar="NEW_MODEL",
    help="The model file to write, which may be MODEL itself.",
)
@click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="Set a column or a format of an input file, as in item=sku or tags.tag=label.",
)
@add_runtime_options
def update(
    model_file: Path, output_file: Path, overrides: tuple[str, ...], **input_files: Path | None
) -> None:
    """Update a model incrementally with new interactions, users and items.

    FILE contains the new interactions. All files are read with the columns and formats of the
    training data, and rows that the model already has are skipped. The command warns when the
    model needs retraining.
    """
    if output_file.suffix != ".npz":
        message = f"a model file's name must end in .npz, unlike '{output_file}'"
        raise click.BadParameter(message, param_hint="--out")
    paths = {section: path for section, path in input_files.items() if path}
    with lock_file(output_file):  # serializes concurrent updates of the same file
        recommender = load_recommender(model_file)
        validate_updatable(recommender.model)
        with suggest_option_on_error():
            new_rows = read_update_files(
                paths,
                recommender.metadata.input_schema,
                recommender.model.catalog,
                parse_overrides(overrides),
            )
        recommender.apply_update(new_rows).save_locked(output_file)
    write_line(str(output_file))


COMMANDS = (predict, export, update)
