"""How every hot loop in the project is compiled.

There is no fast-math: with it, LLVM orders a sum differently in each copy of a function, and which
copy runs depends on what was cached. One seed must give the same bits everywhere.
"""

import ast
import hashlib
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typing.templates import infer_global

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
INNER_OPTIONS: dict[str, Any] = {**_OPTIONS, "_nrt": False}
_inner_forms: list[Any] = []  # Numba holds them only weakly
_COMPILES = re.compile(rb"\.(jit|bundle) import")  # a bundle's methods are compiled too
# In the name of a type that brings a user's code into ours. No digest covers that code, and another
# process may be unable to import it, so what is compiled for the type stays off the disk.
UNCACHED = "<uncached>"


def _imported_files(path: Path, roots: dict[str, Path]) -> Iterator[Path]:
    """The modules that a file imports from the packages in `roots`."""
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, *parts = (prefix + alias.name).split(".")
                if package in roots and parts:
                    target = roots[package].joinpath(*parts)
                    choices = [target.with_suffix(".py"), target.parent.with_suffix(".py")]
                    choices.append(target.parent / "__init__.py")
                    yield from [choice for choice in choices if choice.is_file()][:1]


@cache
def _source_digest(package: str) -> str:
    """A hash of the package's files that compile anything, and of all that they import."""
    roots = {name: Path(next(iter(sys.modules[name].__path__))) for name in ("gp_envs", package)}
    waiting = [path for path in roots[package].rglob("*.py") if _COMPILES.search(path.read_bytes())]
    sources: dict[Path, bytes] = {}
    while waiting:
        if (path := waiting.pop()) not in sources:
            sources[path] = path.read_bytes()
            waiting += _imported_files(path, roots)
    return hashlib.sha256(b"".join(sources[path] for path in sorted(sources))).hexdigest()[:12]


class _PackageCache(FunctionCache):
    """Numba notices a change in a function's own file, but not in a callee or constant elsewhere.

    So the cached files are named after the whole package's source, and others are removed.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._digest = _source_digest(function.__module__.partition(".")[0])
        self._stem = self._impl.filename_base.rpartition("-")[0]
        name = f"{self._impl.filename_base}.{self._digest}"
        self._cache_file = IndexDataCacheFile(self.cache_path, name, self._digest)

    def save_overload(self, sig: Any, data: Any) -> None:
        if UNCACHED in str(sig):
            return
        with suppress(OSError):
            for path in Path(self.cache_path).glob(f"{self._stem}-*.nb[ic]"):
                if self._digest not in path.name:
                    path.unlink()
        super().save_overload(sig, data)


def _cached(function: Function, **options: Any) -> Function:
    dispatcher: Any = numba.njit(**_OPTIONS, **options)(function)
    if "." in function.__module__:
        with suppress(RuntimeError, AttributeError):  # nowhere to write, or the JIT is switched off
            dispatcher._cache = _PackageCache(function)
    return cast(Function, dispatcher)


def compiled(function: Function) -> Function:
    """Compile on first call, and cache on disk if any cache folder is writable."""
    return _cached(function, _nrt=True)


def in_place(function: Function) -> Function:
    """The same for a function that makes no array, and so need not count references to any."""
    return _cached(function, _nrt=False)


class _InnerLibrary(JITCodeLibrary):
    """Each caller optimises and assembles the code that it links in, so none is kept here."""

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for module, linkage in (
            (self._shared_module, "linkonce_odr"),
            (self._final_module, "internal"),
        ):
            for function in module.functions:
                if not function.is_declaration and function.linkage.name != "internal":
                    function.linkage = linkage
        super()._optimize_final_module()


class _InnerCompiler(Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _InnerLibrary(self.state.targetctx.codegen(), "inner")
        return super().define_pipelines()


def inner(function: Function) -> Function:
    """Like `in_place`, but compiled only as part of its callers. From Python it is plain Python."""
    if not cast(Any, numba.config).DISABLE_JIT:
        # Numba's `register_jitable` would compile it again for each kind of caller.
        options: dict[str, Any] = {"no_cpython_wrapper": True, **INNER_OPTIONS}
        _inner_forms.append(numba.njit(pipeline_class=_InnerCompiler, **options)(function))
        infer_global(function, numba.types.Dispatcher(_inner_forms[-1]))
    return function


def inlined(function: Function) -> Function:
    """Paste into compiled callers, which stay cacheable even when they pass it a function."""
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))
