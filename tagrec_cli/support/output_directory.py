"""The directory that a command writes to, which may also hold the user's own files.

A manifest lists the files that tagrec owns, and only those are ever replaced or removed. A lock
admits one writer at a time. A commit changes no file until all of its files are on disk.
"""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path

import filelock

from tagrec_cli.support.errors import InputError, TagrecError
from tagrec_cli.support.files import (
    compute_sha256,
    format_name_list,
    get_file_version,
    remove_abandoned_files,
    remove_files,
    supports_locks,
    translate_write_errors,
    write_files_atomically,
    write_text,
)
from tagrec_cli.support.formats import FileFormat
from tagrec_cli.support.output_migration import migrate_unversioned_directory

STATE_DIRECTORY = ".tagrec-output"  # holds the manifest, the lock and the staging directory
MANIFEST_FILE = "manifest.json"
MANIFEST_FORMAT = FileFormat("tagrec output manifest", 1, {0: migrate_unversioned_directory})


class FileGroup(StrEnum):
    """The kind of output that a file belongs to. One directory can hold several kinds."""

    RESULTS = "results"
    JOBS = "jobs"
    REPORT = "report"
    SPLITS = "splits"
    VECTORS = "vectors"

    @property
    def has_checksums(self) -> bool:
        """Whether files have checksums, so that one modified since its commit is never replaced.

        Results are owned by name instead, because `update` modifies model files and a run must be
        able to rewrite a damaged file.
        """
        return self is not FileGroup.RESULTS

    @property
    def anchor_name(self) -> str | None:
        """The file whose deletion ends the ownership of the group, so its names can be reused."""
        return "run.json" if self is FileGroup.RESULTS else None


@dataclass(frozen=True)
class ManifestEntry:
    """The group of one file in the manifest, and the checksums that it may have."""

    group: FileGroup
    checksums: list[str]  # SHA-256; during a commit, of both the old and the new content


type Manifest = dict[str, ManifestEntry]


class OutputDirectory:
    """A directory with a manifest. File names are POSIX paths relative to `path`.

    `advice` ends each error message that the user can resolve by writing somewhere else.
    """

    def __init__(self, path: Path, advice: str = "choose another --out") -> None:
        self.path = path
        self.advice = advice
        self._state_path = path / STATE_DIRECTORY
        self._manifest_path = self._state_path / MANIFEST_FILE

    def list_files(self, group: FileGroup) -> list[str]:
        """Return the names that the manifest lists in `group`."""
        return [name for name, entry in self._read_manifest().items() if entry.group is group]

    def is_owned(self, name: str) -> bool:
        """Return whether the file `name` exists and tagrec may replace it."""
        return self._is_owned(name, self._read_manifest())

    def validate_replaceable(self, names: Iterable[str]) -> None:
        """Raise `InputError` if any of `names` exists and is not owned. This writes nothing."""
        manifest = self._read_manifest()
        self._reject_existing(name for name in names if not self._is_owned(name, manifest))

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Create the directory and hold its lock, or raise if another process holds it."""
        try:
            self._state_path.mkdir(parents=True, exist_ok=True)
            _probe_writable(self.path)
            lock = self._acquire_lock()
        except OSError as error:
            raise InputError(
                f"Cannot write to the output directory {self.path}: {error.strerror}."
            ) from error
        try:
            ignore_path = self._state_path / ".gitignore"
            if not ignore_path.exists():
                write_text(ignore_path, f"*\n!{MANIFEST_FILE}\n")
            remove_abandoned_files(self.path)
            yield
        finally:
            lock.release()

    @contextmanager
    def stage(self) -> Iterator[Path]:
        """Yield a temporary directory for files too large to commit from memory. Needs the lock."""
        staging_path = self._state_path / "staging"
        shutil.rmtree(staging_path, ignore_errors=True)  # A killed process may have left one.
        try:
            yield staging_path
        finally:
            shutil.rmtree(staging_path, ignore_errors=True)

    def commit(
        self, group: FileGroup, files: Mapping[str, bytes | Path], obsolete: Iterable[str] = ()
    ) -> list[str]:
        """Write `files`, remove the owned files among `obsolete`, and return the removed names.

        Each value of `files` is the content, or the path of a finished file to move. The caller
        must hold the lock. An ownership conflict, a full disk or an unwritable destination leaves
        every file unchanged. A process that is killed between two renames leaves a mix of old and
        new files, all of which the manifest lists, so the next commit replaces them.
        """
        old_manifest = self._read_manifest()
        new_entries = {name: _create_entry(group, source) for name, source in files.items()}
        interim_manifest = {
            name: entry for name, entry in old_manifest.items() if (self.path / name).exists()
        }
        for name, entry in new_entries.items():
            old_checksums = old_manifest[name].checksums if name in old_manifest else []
            checksums = sorted({*old_checksums, *entry.checksums})
            interim_manifest[name] = ManifestEntry(group, checksums)

        # With checksums, a file that already has the new content is replaceable: nothing is lost.
        ownership = interim_manifest if group.has_checksums else old_manifest
        self._reject_existing(name for name in files if not self._is_owned(name, ownership))
        removed_names = [
            name for name in obsolete if name not in files and self._is_owned(name, old_manifest)
        ]

        self._replace_files(files, interim_manifest)
        remove_files(self.path / name for name in removed_names)

        final_manifest = interim_manifest | new_entries
        for name in removed_names:
            final_manifest.pop(name, None)
        if final_manifest != interim_manifest:
            write_text(self._manifest_path, _format_manifest(final_manifest))
        return removed_names

    def _replace_files(self, files: Mapping[str, bytes | Path], manifest: Manifest) -> None:
        """Write `manifest` and then `files`, after checking that every destination is writable."""
        contents = {self._manifest_path: _format_manifest(manifest).encode()}
        moves = {}
        for name, source in files.items():
            destination = self.path / name
            if isinstance(source, bytes):
                contents[destination] = source
                continue
            with translate_write_errors(destination):
                destination.parent.mkdir(parents=True, exist_ok=True)
                _probe_writable(destination.parent)
            moves[destination] = source

        write_files_atomically(contents)
        for destination, source in moves.items():
            with translate_write_errors(destination):
                source.replace(destination)

    def _is_owned(self, name: str, manifest: Manifest) -> bool:
        path = self.path / name
        if not path.exists():
            return False
        if name not in manifest:
            # On a case-insensitive file system, the label "POP" has the model files of "pop".
            return any(
                other_name.casefold() == name.casefold()
                and not entry.group.has_checksums
                and get_file_version(self.path / other_name) == get_file_version(path)
                for other_name, entry in manifest.items()
            )
        if not manifest[name].group.has_checksums:
            return True
        return path.is_file() and compute_sha256(path) in manifest[name].checksums

    def _reject_existing(self, unowned_names: Iterable[str]) -> None:
        conflicts = [str(self.path / name) for name in unowned_names if (self.path / name).exists()]
        if conflicts:
            raise InputError(
                f"Cannot replace {format_name_list(conflicts)}: not written by tagrec, or modified "
                f"since. Move or delete them, or {self.advice}."
            )

    def _read_manifest(self) -> Manifest:
        """Read the manifest. A directory that has none is migrated from format version 0."""
        path = self._manifest_path
        try:
            if path.exists():
                content = json.loads(path.read_bytes())
            else:
                content = {"format": MANIFEST_FORMAT.name, "version": 0, "directory": self.path}
            entries = MANIFEST_FORMAT.migrate(content, content, path)["files"]
            manifest = {
                name: ManifestEntry(FileGroup(entry["group"]), list(entry["checksums"]))
                for name, entry in entries.items()
                if _is_inside_directory(name)
            }
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is damaged ({error}). Delete it, or {self.advice}."
            ) from error
        released_groups = {
            group
            for group in FileGroup
            if group.anchor_name and not (self.path / group.anchor_name).exists()
        }
        return {
            name: entry for name, entry in manifest.items() if entry.group not in released_groups
        }

    def _acquire_lock(self) -> filelock.BaseFileLock:
        """Acquire a lock that the operating system releases if the process dies.

        On a file system without such locks, the existence of a file is the lock.
        """
        lock: filelock.BaseFileLock = filelock.FileLock(self._state_path / "lock")
        message = f"Another run is writing to {self.path}. Wait for it, or {self.advice}."
        if not supports_locks(self._state_path):
            lock = filelock.SoftFileLock(self._state_path / "soft-lock")
            message += f" If it was killed, delete {lock.lock_file}."
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise TagrecError(message) from None
        return lock


def _create_entry(group: FileGroup, source: bytes | Path) -> ManifestEntry:
    if not group.has_checksums:
        return ManifestEntry(group, [])
    if isinstance(source, bytes):
        return ManifestEntry(group, [hashlib.sha256(source).hexdigest()])
    return ManifestEntry(group, [compute_sha256(source)])


def _format_manifest(manifest: Manifest) -> str:
    entries = {name: asdict(manifest[name]) for name in sorted(manifest)}
    return json.dumps(MANIFEST_FORMAT.create_header() | {"files": entries}, indent=1) + "\n"


def _is_inside_directory(name: str) -> bool:
    path = Path(name)
    return not path.anchor and ".." not in path.parts


def _probe_writable(directory: Path) -> None:
    """Raise `OSError` if no file can be created in `directory`."""
    tempfile.TemporaryFile(dir=directory).close()
