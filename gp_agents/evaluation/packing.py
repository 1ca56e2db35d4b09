"""Agents and plants as bytes for another process.

The user's own modules travel by value, as they are in memory. A worker that imported them would
miss a constant set at run time, and could not find code from a notebook.
"""

import io
import pickle
import pkgutil
import sys
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property, lru_cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import IO, Any

import cloudpickle

from gp_agents.evaluation.rollout import cause

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_CACHED_FUNCTION: Any = type(cache(int))
_registry = threading.Lock()  # cloudpickle has one list of modules for the whole process


def pack(value: Any) -> bytes:
    """Raises `pickle.PicklingError` with the cause."""
    with _registry, _users_modules_by_value() as modules:
        with suppress(Exception, SystemExit):
            return _dumps(value, {})
        try:
            return _dumps(value, _unpicklable_globals(modules))
        except (Exception, SystemExit) as error:
            raise pickle.PicklingError(f"cannot be pickled: {cause(error)}") from error


def _unpicklable_globals(modules: list[ModuleType]) -> dict[int, str]:
    """By id, the name of each lock, library handle or the like, which a worker has to import."""
    members = []
    for module in modules:
        if module.__name__ != "__main__":
            members += _members(module, f"{module.__name__}:")
    for name, member in list(members):
        if isinstance(member, type):
            members += _members(member, f"{name}.")
    # Data comes first, so that the code that uses it can still go by value.
    members.sort(key=lambda item: isinstance(item[1], FunctionType | type | ModuleType))
    imported: dict[int, str] = {}
    for name, member in members:
        try:
            _dumps(member, imported)
        except (Exception, SystemExit):
            imported[id(member)] = name
    return imported


def _members(owner: Any, prefix: str) -> list[tuple[str, Any]]:
    return [
        (prefix + name, member)
        for name, member in vars(owner).items()
        if name.isidentifier() and not name.startswith("__")
    ]


class _Pickler(cloudpickle.Pickler):
    """Also takes the two caching decorators, which cloudpickle cannot get out of a script."""

    def __init__(self, file: IO[bytes], imported: dict[int, str]) -> None:
        super().__init__(file)
        self._imported = imported

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._imported:
            return pkgutil.resolve_name, (self._imported[id(value)],)
        if type(value) is cached_property:
            return cached_property, (value.func,), {"attrname": value.attrname}
        if type(value) is _CACHED_FUNCTION:
            file = getattr(sys.modules.get(value.__module__), "__file__", None)
            if not file or value.__module__ == "__main__" or _is_users(value.__module__, file):
                return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _dumps(value: Any, imported: dict[int, str]) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer, imported).dump(value)
    return buffer.getvalue()


@contextmanager
def _users_modules_by_value() -> Iterator[list[ModuleType]]:
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType
        and vars(module).get("__name__") == name
        and name not in registered
        and _is_users(name, vars(module).get("__file__"))
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield modules
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


@cache
def _is_users(name: str, file: str | None) -> bool:
    """Python source that is neither gp-control nor installed."""
    if not file or not file.endswith(".py") or name.partition(".")[0] in ("gp_agents", "gp_envs"):
        return False
    path = Path(file)
    if {"site-packages", "dist-packages"} & set(path.parts):
        return False
    depth = name.count(".") + (path.name == "__init__.py")
    installed = any(any(root.glob("*.dist-info")) for root in path.parents[depth : depth + 1])
    return not installed and not path.is_relative_to(_STANDARD_LIBRARY)
