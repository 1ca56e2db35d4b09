"""How every hot loop in the project is compiled."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}


@cache
def _drop_stale_code(package: Path) -> None:
    """Numba notices a change in a function's own file, but not in the compiled ones it calls."""
    with suppress(OSError):
        sources = [path for path in package.rglob("*.py") if b".jit import" in path.read_bytes()]
        newest = max((path.stat().st_mtime for path in sources), default=0)
        for index in package.rglob("*.nbi"):
            if index.stat().st_mtime < newest:
                index.unlink()


def compiled(function: Function) -> Function:
    """Compile on first call, and cache on disk if any cache folder is writable."""
    if depth := function.__module__.count("."):
        _drop_stale_code(Path(function.__code__.co_filename).parents[depth - 1])
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:
        return cast(Function, numba.njit(**_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Paste into compiled callers, which stay cacheable even when they pass it a function."""
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))
