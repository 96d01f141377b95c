"""tagrec: a fast experiment runner for tag-aware and context-aware recommenders."""

import sys
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"


def _has_compiled_kernels(package_directory: str) -> bool:
    return any(
        Path(package_directory, "kernels", f"cpu{suffix}").is_file()
        for suffix in EXTENSION_SUFFIXES
    )


def _import_installed_package() -> None:
    """Replace this module with the first package on `sys.path` that has compiled kernels.

    The whole package is replaced, so Python files and kernels always come from the same build.
    """
    for entry in sys.path:
        spec = PathFinder.find_spec(__name__, [entry])
        if spec is None or spec.loader is None:
            continue
        if any(map(_has_compiled_kernels, spec.submodule_search_locations or [])):
            module = module_from_spec(spec)
            sys.modules[__name__] = module  # the import statement returns this entry
            spec.loader.exec_module(module)
            return
    source_directory = Path(__file__).parent
    raise ImportError(
        f"{source_directory} is tagrec's source, which has no compiled kernels, and tagrec is not "
        f"installed for {sys.executable}. Run `pip install .` in {source_directory.parent}, or "
        "activate the environment that has it.",
        name=__name__,
    )


# In a clone, the working directory precedes site-packages on `sys.path`, so the source shadows the
# installed package. An editable install has a virtual `__path__`, which is not a directory, and its
# own finder for the kernels.
if not _has_compiled_kernels(__path__[0]) and Path(__path__[0]).is_dir():
    _import_installed_package()

if TYPE_CHECKING:
    from tagrec_cli.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        """Import the API on first use, so that `tagrec --help` starts quickly."""
        if find_spec(f"{__name__}.{name}"):  # a module, which the import system is about to load
            raise AttributeError(name)
        return getattr(import_module(f"{__name__}.api"), name)
