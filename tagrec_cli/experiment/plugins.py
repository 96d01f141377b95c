"""Loading plug-ins: Python files that register models.

Only an explicit `--plugin` loads one; no config or model file can.

A plug-in and the user modules that it imports are read once into a `PluginSnapshot`, and
`importlib` imports them from it, locally and on a cluster's workers alike. The code that runs is
thus the code that the job keys were computed from, and workers need no copy of the files.

Importing from the files would not guarantee this: an import inside a function could read an edit
made during the run, and the bytecode cache misses a same-size edit within one second. Nor can
cloudpickle's `register_pickle_by_value` replace the snapshot: it fails on an import inside a
function, on a `functools.cache` function and on a module-level lock.
"""

import hashlib
import importlib
import sys
import traceback
import uuid
from collections.abc import Mapping, Sequence
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

from tagrec_cli.experiment.plugin_sources import (
    ModuleSource,
    PluginSnapshot,
    find_module_spec,
    is_library,
    parse_imports,
)
from tagrec_cli.models import MODELS
from tagrec_cli.support.errors import InputError
from tagrec_cli.support.versions import compute_digest

active_snapshot = PluginSnapshot()


class _SnapshotImporter(MetaPathFinder, SourceLoader):  # type: ignore[misc]
    """The `importlib` finder and loader of the modules in `active_snapshot`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in active_snapshot.sources:
            return None
        path = self.get_filename(name)
        return spec_from_file_location(name, path, loader=self)  # type: ignore[arg-type]

    def get_filename(self, name: str) -> str:
        return active_snapshot.sources[name].path

    def is_package(self, name: str) -> bool:
        return active_snapshot.sources[name].is_package

    def get_data(self, path: str) -> bytes:
        for source in active_snapshot.sources.values():
            if source.path == path:
                return source.content
        return Path(path).read_bytes()  # a package's data file


_IMPORTER = _SnapshotImporter()


def load_plugins(paths: Sequence[Path]) -> None:
    """Load the plug-in files at `paths`, and unload all earlier plug-ins."""
    activate_snapshot(PluginSnapshot())
    for path in dict.fromkeys(paths):
        _load_plugin(path)


def activate_snapshot(snapshot: PluginSnapshot) -> None:
    """Unload the current plug-ins and import those of `snapshot`.

    Unloading is needed because a cluster's workers outlive a run.
    """
    global active_snapshot
    for key, model_class in list(MODELS.items()):
        if model_class.__module__ in active_snapshot.sources:
            del MODELS[key]
    for name in active_snapshot.sources.keys() | snapshot.sources.keys():
        sys.modules.pop(name, None)
    active_snapshot = snapshot
    if _IMPORTER not in sys.meta_path:
        sys.meta_path.insert(0, _IMPORTER)
    for name in snapshot.plugin_names:
        importlib.import_module(name)


def compute_plugin_digest(model_key: str, params: Mapping[str, Any]) -> str:
    """Return a digest of the plug-in code that a model and its ensemble members run.

    The digest is part of each job's key, so an edit makes stored jobs stale. It is empty for
    built-in models. It is random for a model defined in a script or notebook, whose state is
    unknown, so that its jobs are never reused.
    """
    keys = [model_key, *MODELS[model_key].get_member_keys(params)]
    module_names = {MODELS[key].__module__ for key in keys}
    external_names = {name for name in module_names if not name.startswith("tagrec_cli.")}
    if not external_names:
        return ""
    sources = active_snapshot.sources
    library_mtimes = active_snapshot.library_mtimes
    for name in external_names:
        if name not in sources and name.partition(".")[0] not in library_mtimes:
            return uuid.uuid4().hex
    checksums = {name: hashlib.sha256(sources[name].content).hexdigest() for name in sources}
    return compute_digest(checksums, library_mtimes)


def _load_plugin(path: Path) -> None:
    """Add the plug-in at `path` and its imports to `active_snapshot`, and import it."""
    module_name = _add_plugin_source(path)
    previous_modules = set(sys.modules)
    previous_models = dict(MODELS)
    # A module with a computed name is imported from its file. Its cached bytecode could go stale.
    previous_dont_write_bytecode = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    try:
        importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        raise InputError(f"The plug-in {path} failed to load: {_describe_error(error)}") from error
    finally:
        sys.dont_write_bytecode = previous_dont_write_bytecode
    if previous_models == MODELS:
        raise InputError(f"{path} registers no model. Put @tagrec_cli.register above its class.")

    # The plug-in may have imported modules by computed names, or extended `sys.path`.
    for name in sorted(sys.modules.keys() - previous_modules):
        spec = None if "." in name else find_module_spec(name)
        if spec and not is_library(spec):
            active_snapshot.add_modules([spec.name])
    active_snapshot.add_imports(active_snapshot.sources.values())


def _add_plugin_source(path: Path) -> str:
    """Add the file at `path` and its imports to `active_snapshot`, and return its module name."""
    resolved_path = path.resolve()
    try:
        source = ModuleSource(path.read_bytes(), str(resolved_path))
    except OSError as error:
        raise InputError(f"Cannot read the plug-in {path}: {error.strerror}.") from error
    module_name = f"tagrec_plugin_{path.stem.replace('.', '_')}"
    if module_name in active_snapshot.sources:
        raise InputError(f"Two plug-ins are named {path.name}. Rename one.")
    directory = str(resolved_path.parent)
    if directory not in sys.path:
        sys.path.append(directory)  # last, so that no sibling module shadows a library
    importlib.invalidate_caches()
    _reject_shadowed_siblings(source, directory)
    active_snapshot.plugin_names.append(module_name)
    active_snapshot.sources[module_name] = source
    active_snapshot.add_imports([source])
    return module_name


def _reject_shadowed_siblings(plugin: ModuleSource, directory: str) -> None:
    """Raise `InputError` if `plugin` imports a module in `directory` that another one shadows."""
    for name in sorted(parse_imports(plugin.content) - sys.stdlib_module_names):
        sibling = PathFinder.find_spec(name, [directory])
        if sibling is None or sibling.origin is None or sibling.origin == plugin.path:
            continue
        resolved = find_module_spec(name)
        if resolved is None or resolved.origin is None:
            continue
        if Path(resolved.origin).resolve() != Path(sibling.origin).resolve():
            raise InputError(
                f"`import {name}` in {plugin.path} resolves to {resolved.origin}. "
                f"Rename {sibling.origin}."
            )


def _describe_error(error: BaseException) -> str:
    """Format `error` with the file and line of the innermost frame in the user's code."""
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: {error.msg}"
    description = f"{type(error).__name__}: {error}"
    user_paths = {source.path for source in active_snapshot.sources.values()}
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename in user_paths:
            return f"{frame.filename}, line {frame.lineno}: {description}"
    return description
