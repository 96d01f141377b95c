"""Preparing a config's `data` section as a `Dataset`, with a cache keyed by the files' content."""

import hashlib
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from tagrec_cli.data.dataset import Dataset, Task
from tagrec_cli.data.filters import apply_core_filter
from tagrec_cli.data.interactions import OPTIONAL
from tagrec_cli.data.split_spec import SplitSpec
from tagrec_cli.datasets import DATASETS, fetch
from tagrec_cli.experiment.config.config import Config
from tagrec_cli.io import user_files
from tagrec_cli.io.data_spec import DataSpec
from tagrec_cli.io.encode import encode_dataset
from tagrec_cli.io.input_schema import InputSchema
from tagrec_cli.io.raw import RawData
from tagrec_cli.support import archive
from tagrec_cli.support.errors import InputError, TagrecError
from tagrec_cli.support.formats import FileFormat
from tagrec_cli.support.messages import record_warnings, warn
from tagrec_cli.support.versions import compute_digest, get_versions

CACHE_FORMAT = FileFormat("tagrec dataset", 2)

type DataLoader = Callable[[], tuple[RawData, list[str]]]
"""Returns the data and the names of the context features."""


@archive.storable("tagrec.prepared data")
@dataclass(frozen=True)
class PreparedData:
    """An encoded dataset and its provenance."""

    unfiltered: Dataset  # a temporal split must precede the k-core filter
    fingerprint: str  # of the content, independent of the files' format and row order
    checksums: dict[str, str] = field(default_factory=dict)  # of the input files
    input_schema: InputSchema = field(default_factory=InputSchema)

    @property
    def filtered(self) -> Dataset:
        return apply_core_filter(self.unfiltered)

    @property
    def unfiltered_counts(self) -> dict[str, int]:
        return self.unfiltered.count_entities(positives_only=False)


def prepare_data(config: Config) -> PreparedData:
    """Prepare the data of `config`."""
    return prepare_dataset(config.data, config.task, config.split)


def prepare_dataset(spec: DataSpec, task: Task, split: SplitSpec | None = None) -> PreparedData:
    """Read and encode the data of `spec` for `task`, or load it from the cache.

    `split` matters only for its given files. Cached data repeats the warnings of the first read.
    """
    given_paths = split.given_paths if split else {}
    is_given = split is not None and split.method == "given"
    if spec.dataset:
        checksums, load = _fetch_built_in(spec.dataset, spec, task)
    else:
        checksums = user_files.compute_checksums(spec, given_paths)
        load = partial(user_files.read_files, spec, given_paths)
    # The file name does not depend on the content, so a changed input replaces its cache entry.
    cache_name = compute_digest(spec.model_dump(), task, given_paths, is_given)
    cache_path = fetch.get_data_directory() / "prepared" / f"{cache_name}.npz"
    content_key = compute_digest(checksums, get_versions())
    with suppress(InputError):  # the entry is absent or damaged
        stored_key, prepared, warnings = archive.load(cache_path, CACHE_FORMAT)
        if stored_key == content_key:
            for message in warnings:
                warn(message)
            return prepared

    with record_warnings() as warnings:
        dataset, input_schema = _load_and_encode(load, task, spec)
    if not is_given:  # another method splits a benchmark's published files anew
        dataset = dataset.merge_given_rows()
    prepared = PreparedData(dataset, compute_fingerprint(dataset), checksums, input_schema)
    try:
        archive.save(cache_path, CACHE_FORMAT, (content_key, prepared, warnings))
    except TagrecError as error:
        warn(
            f"{error} The data will be prepared again next time; TAGREC_DATA_DIR sets the cache "
            "directory."
        )
    return prepared


def _load_and_encode(load: DataLoader, task: Task, spec: DataSpec) -> tuple[Dataset, InputSchema]:
    """Load and encode the data. The raw tables are freed when this function returns."""
    raw, feature_names = load()
    dataset = encode_dataset(raw, task, feature_names, spec.filter, spec.allow_seen, spec.target)
    return dataset, raw.schema


def _fetch_built_in(name: str, spec: DataSpec, task: Task) -> tuple[dict[str, str], DataLoader]:
    """Fetch the files of a built-in dataset, and return their checksums and a loader."""
    source = DATASETS[name]
    feature_names = source.resolve_context(spec, task)
    attribute_names = source.resolve_attributes(spec)
    origin = source.get_download_spec(spec) if source.get_download_spec else None
    checksum_by_path = fetch.fetch_files(name, origin) if origin else {}

    def load() -> tuple[RawData, list[str]]:
        with tempfile.TemporaryDirectory() as directory:
            files = fetch.extract_files(checksum_by_path, origin, Path(directory)) if origin else {}
            raw = source.read(files, spec)
        raw = replace(raw.select_attributes(attribute_names), has_published_catalog=True)
        return raw, feature_names

    return {path.name: checksum for path, checksum in checksum_by_path.items()}, load


def compute_fingerprint(dataset: Dataset) -> str:
    """Compute a hash of the content of `dataset`, as 32 hexadecimal digits."""
    content_hash = hashlib.sha256()
    _update_hash(content_hash.update, dataset)
    return content_hash.hexdigest()[:32]


def _update_hash(update: Callable[[Any], None], value: Any) -> None:
    """Pass the bytes of `value` to `update`, recursing into the compared fields of dataclasses."""
    if is_dataclass(value):
        for value_field in fields(value):
            content = getattr(value, value_field.name)
            is_unset = value_field.metadata == OPTIONAL and content is value_field.default
            if value_field.compare and not is_unset:
                _update_hash(update, content)
    elif isinstance(value, tuple) and any(map(is_dataclass, value)):
        for element in value:
            _update_hash(update, element)
    elif isinstance(value, sparse.csr_array):
        for array in (value.indptr, value.indices, value.data):
            _update_hash(update, array)
    elif isinstance(value, np.ndarray) and value.dtype != object:
        update(repr(value.shape).encode())
        update(np.ascontiguousarray(value).ravel())
    else:
        serializable = value.tolist() if isinstance(value, np.ndarray) else value
        update(compute_digest(serializable).encode())
