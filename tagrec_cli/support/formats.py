"""Versioned file formats: their headers, and migration from older versions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tagrec_cli.support.errors import InputError

Migration = Callable[[Any], Any]


@dataclass(frozen=True)
class FileFormat:
    """The name and current version of one type of stored file.

    `migrations[n]` converts the content of version n to version n + 1. A cache file has no
    migrations, because it is recomputed.
    """

    name: str
    version: int
    migrations: Mapping[int, Migration] | None = None

    def create_header(self) -> dict[str, Any]:
        return {"format": self.name, "version": self.version}

    def get_migrations(self, header: Any, path: Path) -> Sequence[Migration]:
        """Return the migrations from the version in `header` to the current version.

        Raise an `InputError` that names `path` for another format or an unsupported version.
        """
        if not isinstance(header, Mapping) or header.get("format") != self.name:
            raise InputError(f"{path} is not a {self.name} file.")
        file_version = header["version"]
        migrations = self.migrations or {}
        if file_version != self.version and file_version not in migrations:
            raise InputError(
                f"{path} has format version {file_version}; "
                f"this tagrec writes version {self.version}."
            )
        return [migrations[version] for version in range(file_version, self.version)]

    def migrate(self, header: Any, content: Any, path: Path) -> Any:
        """Convert `content` from the version in `header` to the current version."""
        for migration in self.get_migrations(header, path):
            content = migration(content)
        return content
