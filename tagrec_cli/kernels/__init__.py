"""Compiled loops over arrays, which release the GIL.

Each kernel is compiled in several SIMD variants. The default is the widest that the processor
supports.
"""

import os
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from tagrec_cli.kernels.cpu import has_avx2
from tagrec_cli.support.errors import InputError

VARIANTS = ("baseline", "avx2") if has_avx2() else ("baseline",)
VARIANT = os.environ.get("TAGREC_KERNELS") or VARIANTS[-1]
if VARIANT not in VARIANTS:
    raise InputError(
        f"TAGREC_KERNELS is '{VARIANT}', but this processor supports only: {', '.join(VARIANTS)}."
    )


def load(name: str, variant: str = VARIANT) -> ModuleType:
    """Import the `variant` build of the kernel module `name`."""
    return import_module(f"{__name__}.{name}_{variant}")


if not TYPE_CHECKING:  # type checkers read the .pyi files

    def __getattr__(name: str) -> ModuleType:
        """Resolve `from tagrec_cli.kernels import bpr` to the selected variant of `bpr.pyx`."""
        try:
            globals()[name] = load(name)
        except ModuleNotFoundError as error:
            raise AttributeError(name) from error
        return globals()[name]
