"""The check that stops two projects with the same name from sharing a results directory."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from tagrec_cli.experiment.config.config import Config
from tagrec_cli.experiment.prepared_data import PreparedData
from tagrec_cli.experiment.results.schema import InputsRecord, RunRecord
from tagrec_cli.support.errors import InputError
from tagrec_cli.support.messages import warn
from tagrec_cli.support.versions import compute_digest


def create_inputs_record(config: Config, directory: Path) -> InputsRecord:
    """Record the locations of the data file and the config file, for results in `directory`."""
    data_path = config.data.interactions.path if config.data.interactions else None
    return InputsRecord(
        data=_compute_path_digests(data_path, directory),
        config=_compute_path_digests(config.file, directory),
    )


def validate_same_project(
    record: RunRecord, config: Config, prepared: PreparedData, directory: Path
) -> None:
    """Raise `InputError` if a run in `record` differs in both its data and its config file.

    If it used other data but the same config file, only warn.
    """
    config_digests = set(_compute_path_digests(config.file, directory))
    for previous_run in (record.last_scored_run, record.last_full_run):
        if previous_run is None or _is_same_data(previous_run, config, prepared, directory):
            continue
        data_name = previous_run.data.dataset or _get_data_path(previous_run)
        conflict = f"{directory} holds the results of other data, {data_name}."
        if config_digests.isdisjoint(previous_run.inputs.config):
            raise InputError(
                f"{conflict} Give this config another 'name' or --out, or remove those results."
            )
        warn(f"{conflict} The config now names new data, so this run replaces those results.")


def _is_same_data(run: RunRecord, config: Config, prepared: PreparedData, directory: Path) -> bool:
    """Return whether `run` used the data of `config`, which may since have changed or moved."""
    if run.data.fingerprint == prepared.fingerprint:
        return True
    if not config.data.interactions or run.data.dataset:
        return run.data.dataset == config.data.dataset
    path = config.data.interactions.path
    if str(path) == _get_data_path(run):
        return True
    if set(_compute_path_digests(path, directory)) & set(run.inputs.data):
        return True
    checksum = run.data.checksums.get("interactions")
    return checksum == prepared.checksums.get("interactions") or _has_prefix(path, checksum)


def _get_data_path(run: RunRecord) -> str:
    return run.config["data"]["interactions"]["path"]


def _compute_path_digests(path: Path | None, directory: Path) -> list[str]:
    """Return the digests of `path` as an absolute path and relative to `directory`.

    The first survives a move of the results directory, and the second a move of the whole project.
    """
    if path is None:
        return []
    absolute_path = path.resolve()
    digests = [compute_digest(absolute_path)]
    with suppress(ValueError):  # There is no relative path between two Windows drives.
        digests.append(compute_digest(os.path.relpath(absolute_path, directory.resolve())))
    return digests


def _has_prefix(path: Path, checksum: str | None) -> bool:
    """Return whether some number of leading lines of `path` has the SHA-256 `checksum`."""
    if not path.is_file():
        return False
    prefix_hash = hashlib.sha256()
    with path.open("rb") as file:
        for line in file:
            prefix_hash.update(line)
            if prefix_hash.hexdigest() == checksum:
                return True
    return False
