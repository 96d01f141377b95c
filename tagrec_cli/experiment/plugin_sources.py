"""Collecting the source code that a plug-in depends on.

Import statements are read statically, because an import inside a function has not run yet when
the job keys are computed or the code is sent to a cluster. The standard `modulefinder` does not
follow `importlib.import_module` calls.
"""

import ast
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path


@dataclass(frozen=True)
class ModuleSource:
    """The source code of one module, and its path."""

    content: bytes
    path: str = field(compare=False)
    is_package: bool = False


@dataclass
class PluginSnapshot:
    """The source code of one run's plug-ins and of the user modules that they import.

    A user module is Python source that no package manager installed. A library is not copied: its
    modification time, in nanoseconds, identifies its version.
    """

    plugin_names: list[str] = field(default_factory=list)  # the module name of each plug-in
    sources: dict[str, ModuleSource] = field(default_factory=dict)  # by module name
    library_mtimes: dict[str, int] = field(default_factory=dict)  # by top-level module name

    def add_modules(self, names: Iterable[str]) -> None:
        """Add the top-level modules `names`, with the submodules and imports of user modules."""
        for name in sorted(names):
            if name in self.sources or name in self.library_mtimes:
                continue
            if name in sys.stdlib_module_names or name == "tagrec_cli":
                continue
            spec = find_module_spec(name)
            if spec is None:  # an optional import, or its directory is not on `sys.path` yet
                continue
            paths = _get_module_paths(spec)
            if is_library(spec):
                mtimes = [path.stat().st_mtime_ns for path in paths]
                self.library_mtimes[name] = max(mtimes, default=0)
                continue
            new_sources: dict[str, ModuleSource] = {}
            for path in paths:
                new_sources.update(_read_sources(path, spec.name))
            self.sources |= new_sources
            self.add_imports(new_sources.values())

    def add_imports(self, sources: Iterable[ModuleSource]) -> None:
        """Add every module that `sources` import, directly or through other user modules."""
        for source in list(sources):
            self.add_modules(parse_imports(source.content))


def find_module_spec(name: str) -> ModuleSpec | None:
    try:
        return find_spec(name)
    except ImportError, ValueError:  # a module created at run time, such as `__main__`
        return None


def parse_imports(content: bytes) -> set[str]:
    """Return the top-level names of the modules that the source code `content` imports anywhere.

    A syntax error gives no names. It is reported when the module is imported.
    """
    try:
        tree = ast.parse(content)
    except SyntaxError, ValueError:
        return set()
    names: list[str] = []
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                names += [alias.name for alias in node.names]
            case ast.ImportFrom(module=str(name), level=0):
                names.append(name)
            case ast.Call(args=[ast.Constant(value=str(name)), *_]):
                if "import" in ast.unparse(node.func):  # such as importlib.import_module("helper")
                    names.append(name)
    top_level_names = {name.partition(".")[0] for name in names}
    return {name for name in top_level_names if name.isidentifier()}


def is_library(spec: ModuleSpec) -> bool:
    """Return whether the module is built in, compiled, or installed by a package manager."""
    paths = _get_module_paths(spec)
    if not paths or (spec.origin and not spec.origin.endswith(".py")):
        return True
    return any(_is_installation_directory(path.parent) for path in paths)


def _is_installation_directory(directory: Path) -> bool:
    if directory.name in ("site-packages", "dist-packages"):
        return True
    return any(directory.glob("*.dist-info"))


def _get_module_paths(spec: ModuleSpec) -> list[Path]:
    """Return the directories of a package, or the file of a module."""
    locations = list(spec.submodule_search_locations or [])
    if not locations and spec.origin:
        locations = [spec.origin]
    return [Path(location) for location in locations if Path(location).exists()]


def _read_sources(path: Path, module_name: str) -> Iterator[tuple[str, ModuleSource]]:
    """Yield the name and source of the module or package at `path`, and of all its submodules."""
    if path.is_file():
        yield module_name, ModuleSource(path.read_bytes(), str(path))
        return
    init_path = path / "__init__.py"
    content = init_path.read_bytes() if init_path.is_file() else b""
    yield module_name, ModuleSource(content, str(init_path), is_package=True)
    for child in sorted(path.iterdir()):
        is_module = child.suffix == ".py" and child != init_path
        is_package = child.is_dir() and not child.suffix and any(child.rglob("*.py"))
        if child.stem.isidentifier() and (is_module or is_package):
            yield from _read_sources(child, f"{module_name}.{child.stem}")
