"""Versions and digests for cache keys, so that only the same code reuses a stored result."""

import hashlib
import json
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

lazy from tagrec_cli import __version__, kernels

NUMERICAL_LIBRARIES = ("numpy", "scipy", "pandas")
SOURCE_PATTERNS = ("*.py", "*.pyx", "*.pxd", "*.h")


def compute_digest(*values: Any) -> str:
    """Return a 32-digit hexadecimal digest of the JSON serialization of `values`."""
    serialized = json.dumps(values, sort_keys=True, default=str)
    return hashlib.sha256(serialized.encode()).hexdigest()[:32]


@cache
def get_versions() -> dict[str, str]:
    """Return the versions of all software that affects numerical results, by name."""
    package_directory = Path(__file__).parents[1]
    paths = [path for pattern in SOURCE_PATTERNS for path in package_directory.rglob(pattern)]
    source_hash = hashlib.sha256()
    for path in sorted(paths):
        source_hash.update(path.read_bytes())
    versions = {
        "tagrec": __version__,
        "source": source_hash.hexdigest()[:16],
        "kernels": kernels.VARIANT,
    }
    for library in NUMERICAL_LIBRARIES:
        versions[library] = import_module(library).__version__
    return versions
