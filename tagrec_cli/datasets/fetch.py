"""Fetching and verifying a built-in dataset's files from a mirror, the cache or the publisher."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path

import platformdirs

from tagrec_cli.datasets.source import (
    SIGNATURE_BYTES,
    SIGNATURE_MISMATCH,
    Checksums,
    DownloadSpec,
    matches_signature,
)
from tagrec_cli.support.errors import InputError
from tagrec_cli.support.files import compute_sha256
from tagrec_cli.support.messages import warn
from tagrec_cli.support.urls import append_url_path, redact_url
lazy from tagrec_cli.datasets.download import NotOnServerError, download_file  # slow to import


def get_data_directory() -> Path:
    """Return the root of the cache: `TAGREC_DATA_DIR`, or the user's cache directory."""
    directory = os.environ.get("TAGREC_DATA_DIR") or platformdirs.user_cache_dir("tagrec")
    return Path(directory).expanduser()


def fetch_files(dataset_name: str, spec: DownloadSpec) -> dict[Path, str]:
    """Return the SHA-256 by local path of the dataset's archive, or else of its files.

    A local mirror is searched first, then the cache. Missing files are downloaded to the cache
    from a remote mirror or, if `TAGREC_MIRROR` is not set, from the publisher.
    """
    cache_directory = get_data_directory() / "raw" / dataset_name
    mirror = os.environ.get("TAGREC_MIRROR", "").strip()
    is_remote = mirror.lower().startswith(("http://", "https://"))
    mirror_directory = Path(mirror).expanduser() if mirror and not is_remote else None
    directories = [cache_directory]
    if mirror_directory:
        directories.insert(0, mirror_directory / dataset_name)
    if local_files := _find_local_files(directories, spec):
        return local_files

    file_sets = spec.list_file_sets()
    if is_remote:
        url = append_url_path(mirror, dataset_name)
        return _download_first_available(url, file_sets, spec.signatures, cache_directory)
    if spec.url and not mirror:
        return _download_first_available(spec.url, file_sets[:1], spec.signatures, cache_directory)

    expected_names = " or ".join(", ".join(file_set) for file_set in file_sets)
    if mirror_directory and not mirror_directory.is_dir():  # may be a mistyped URL with credentials
        problem = (
            f"TAGREC_MIRROR={redact_url(mirror)} is neither a directory nor an http:// or https:// "
            f"URL, and {dataset_name} needs {expected_names} from a mirror or in {cache_directory}."
        )
    else:
        problem = f"{dataset_name} needs {expected_names} in {' or '.join(map(str, directories))}."
    raise InputError(f"{problem} {spec.instructions}".strip())


def extract_files(
    fetched_files: Mapping[Path, str], spec: DownloadSpec, output_directory: Path
) -> dict[str, Path]:
    """Return the path of each of the dataset's files, by file name.

    If `fetch_files` returned the archive, the files are extracted to `output_directory`.
    """
    first_path = next(iter(fetched_files))
    if not spec.archive or first_path.name != spec.archive[0]:
        return {path.name: path for path in fetched_files}
    with zipfile.ZipFile(first_path) as archive:
        return {
            name: Path(archive.extract(spec.archive_directory + name, output_directory))
            for name in spec.files
        }


def _find_local_files(directories: list[Path], spec: DownloadSpec) -> dict[Path, str]:
    """Return the checksums of the first complete file set in `directories`, or an empty dict."""
    candidates = [
        candidate
        for directory in directories
        for candidate in (directory, directory / spec.archive_directory)
    ]
    for directory in dict.fromkeys(candidates):
        for file_set in spec.list_file_sets():
            if all(_is_usable(directory / name, spec.signatures.get(name)) for name in file_set):
                return {
                    directory / name: _verify_checksum(directory / name, checksum)
                    for name, checksum in file_set.items()
                }
    return {}


def _is_usable(path: Path, signature: bytes | None) -> bool:
    """Return whether `path` exists and matches `signature`. If not, a download replaces it."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(SIGNATURE_BYTES)
    if not matches_signature(head, signature):
        warn(f"{path} is ignored: it {SIGNATURE_MISMATCH}.")
        return False
    return True


def _verify_checksum(path: Path, expected: str | None) -> str:
    """Return the SHA-256 of `path`. Raise if it differs from `expected`, unless that is None."""
    actual = compute_sha256(path)
    if expected not in (None, actual):
        raise InputError(
            f"{path} is corrupt or from another release: its SHA-256 checksum is {actual}, "
            f"not {expected}. Replace or delete it. To use changed data, name it under "
            "data.interactions."
        )
    return actual


def _download_first_available(
    url: str, file_sets: list[Checksums], signatures: Mapping[str, bytes], output_directory: Path
) -> dict[Path, str]:
    """Download the first of `file_sets` that `url` has, and return the checksums by local path."""
    file_set, *other_file_sets = file_sets
    try:
        checksums = {}
        for name, expected_checksum in file_set.items():
            path = output_directory / name
            file_url = append_url_path(url, name)
            checksums[path] = download_file(file_url, path, expected_checksum, signatures.get(name))
        return checksums
    except NotOnServerError:
        if not other_file_sets:
            raise
    return _download_first_available(url, other_file_sets, signatures, output_directory)
