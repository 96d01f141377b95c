"""Committing a run to a results directory that may hold the files of earlier runs.

Outdated files that are cheap to recreate are removed. Outdated models and sweep files are kept,
and every run lists them as stale.
"""

import re
from collections.abc import Mapping
from itertools import product
from pathlib import Path

from tagrec_cli.experiment.jobs.store import MODELS_DIRECTORY, format_model_name
from tagrec_cli.experiment.results.reading import read_record
from tagrec_cli.experiment.results.record import format_record, merge_records
from tagrec_cli.experiment.results.schema import (
    FULL_COMMAND,
    OPTIONAL_TEST_FILES,
    RECORD_FILE,
    RUN_FORMAT,
    SWEEP_FILES,
    TEST_FILES,
    RunRecord,
)
from tagrec_cli.support.errors import InputError
from tagrec_cli.support.files import format_name_list
from tagrec_cli.support.messages import log, warn
from tagrec_cli.support.output_directory import FileGroup, OutputDirectory


def read_previous_record(output: OutputDirectory) -> RunRecord | None:
    """Return the record in `output`, or None if it has none. An unreadable record is an error."""
    if not (output.path / RECORD_FILE).exists():
        return None
    try:
        return read_record(output.path)
    except InputError as error:
        raise InputError(f"{error} This run would replace it; {output.advice}.") from error


def commit_run(
    output: OutputDirectory, run: RunRecord, tables: Mapping[str, bytes], models: Mapping[str, Path]
) -> None:
    """Commit `run.json`, the contents in `tables` and the files in `models`, both by file name."""
    directory = output.path
    previous = read_previous_record(output)
    record = merge_records(run, previous)

    obsolete_tables: list[str] = []
    obsolete_report: list[str] = []
    if previous and run.command != FULL_COMMAND:
        obsolete_tables = [
            name for name in OPTIONAL_TEST_FILES if name in previous.files and name not in tables
        ]
        if obsolete_tables or _has_new_results(record, previous, tables, directory):
            obsolete_report = output.list_files(FileGroup.REPORT)
    record.files = {
        name: version
        for name, version in record.files.items()
        if name not in obsolete_tables and (directory / name).exists()
    }
    record.files |= dict.fromkeys(tables, RUN_FORMAT.version)
    record.stale = _find_stale_files(directory, run, record)

    # The record is written first, because the other results are owned only while it exists.
    files: dict[str, bytes | Path] = {RECORD_FILE: format_record(record), **tables, **models}
    removed_names = output.commit(FileGroup.RESULTS, files, obsolete_tables + obsolete_report)
    if set(removed_names) & set(obsolete_report):
        log.info(
            "Removed the report of the earlier results; "
            f"`tagrec report {directory}` makes the new one."
        )
    if record.stale:
        warn(
            f"These files in {directory} are from an earlier run, with other data, models or "
            f"settings: {format_name_list(record.stale)}. They are kept, and listed under 'stale' "
            f"in {RECORD_FILE}."
        )


def _has_new_results(
    record: RunRecord, previous: RunRecord, tables: Mapping[str, bytes], directory: Path
) -> bool:
    """Return whether the config, the sweep or any CSV file differs from that of `previous`."""
    if record.config != previous.config or record.sweep != previous.sweep:
        return True
    for name, content in tables.items():
        path = directory / name
        if path.suffix == ".csv" and (not path.is_file() or path.read_bytes() != content):
            return True
    return False


def _find_stale_files(directory: Path, run: RunRecord, record: RunRecord) -> list[str]:
    """Return the tables and models in `directory` that do not match `run`.

    `record` is the merged record, which includes `run`.
    """
    current_names: set[str] = set()
    scored_run = record.last_scored_run
    if scored_run and _has_same_setup(scored_run, run, set(scored_run.models) & set(run.models)):
        current_names.update(TEST_FILES, OPTIONAL_TEST_FILES)
        if scored_run.sweep:
            current_names.update(SWEEP_FILES)
        for label, model in scored_run.models.items():
            fits = product(range(len(model.splits)), range(model.seeds))
            current_names.update(format_model_name(label, *fit) for fit in fits)
    full_run = record.last_full_run
    if full_run:
        for label in full_run.models:
            if _has_same_setup(full_run, run, {label}):
                current_names.add(format_model_name(label, None))

    # Sweep files are listed whoever wrote them, since they would seem to belong to the new tables.
    table_names = dict.fromkeys([*record.files, *SWEEP_FILES])
    existing_names = [name for name in table_names if (directory / name).exists()]
    existing_names += _list_saved_models(directory)
    return [name for name in existing_names if name not in current_names]


def _has_same_setup(first: RunRecord, second: RunRecord, labels: set[str]) -> bool:
    """Return whether two runs share their data, split method and the config entries of `labels`."""

    def extract_setup(run: RunRecord) -> tuple[object, ...]:
        config = run.config
        entries = {entry["label"]: entry for entry in config["models"] if entry["label"] in labels}
        return run.data.fingerprint, config["data"]["filter"], config["split"]["method"], entries

    return extract_setup(first) == extract_setup(second)


def _list_saved_models(directory: Path) -> list[str]:
    """Return the model files in `directory`. Full fits, which may be in production, come first."""
    paths = [
        path
        for path in directory.glob(f"{MODELS_DIRECTORY}/*/*.npz")
        if re.fullmatch(r"full|split_\d+(_seed_\d+)?", path.stem)
    ]
    paths.sort(key=lambda path: (path.name, path))
    return [path.relative_to(directory).as_posix() for path in paths]
