"""Which work may be reused: that of which all the code and data are known.

gp-control's source is known by its digest. Code of the user's can read any module, file or device,
so nothing can show that it is unchanged, and whatever holds some has no fingerprint.
"""

import hashlib
import logging
import platform
import time
from functools import cache, cached_property, partial
from importlib import metadata
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

import numpy as np
from numba.extending import is_jitted

import gp_envs

_OURS = (Path(__file__).parents[1], Path(gp_envs.__file__).parent)  # the two packages' folders
_LIBRARIES = (
    "gp-control", "daqp", "gymnasium", "numba", "numpy", "scipy", "stable-baselines3", "torch"
)  # fmt: skip
# Numba and Gymnasium import `logging`, so its clock started before any of our numerics were read.
_STARTED = time.time() - logging.makeLogRecord({}).relativeCreated / 1000


class _ForeignCode(Exception):
    """A value holds something other than plain data and gp-control's own code."""


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def versions() -> dict[str, str]:
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in _LIBRARIES}
    return {"python": platform.python_version()} | {k: v.version for k, v in found.items() if v}


def source_digest() -> str | None:
    """Of the gp-control that this process runs; None if it was edited since the process began."""
    try:
        found = _digest_of_sources()
        changes = [max(stat.st_mtime, stat.st_ctime) for stat in map(Path.stat, _sources())]
    except FileNotFoundError:
        return None
    now = time.time()
    return None if any(_STARTED < change <= now for change in changes) else found


@cache
def _sources() -> list[Path]:
    return [path for folder in _OURS for path in sorted(folder.rglob("*.py"))]


@cache
def _digest_of_sources() -> str:
    return digest(b"\0".join(path.read_bytes() for path in _sources()))


def fingerprint(value: Any) -> str | None:
    """The same in any process for the same settings and data; None if it holds the user's code."""
    try:
        return digest(repr(_plain(value)).encode())
    except (_ForeignCode, RecursionError):
        return None


def _plain(value: Any) -> Any:
    """`value` as nested lists of numbers and text."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str, bytes):
        return value
    if (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
        return [str(value.dtype), value.shape, digest(value.tobytes())]
    if kind in (list, tuple):
        return [kind.__name__, *map(_plain, value)]
    if kind is dict:
        return ["dict", *map(_plain, value.items())]
    if kind is np.random.Generator:
        return _plain(value.bit_generator.state)
    if kind is partial:
        return _plain([value.func, value.args, value.keywords])
    if kind is MethodType:
        return _plain([value.__self__, value.__func__])
    if is_jitted(value):
        return _plain(value.py_func)
    if kind is FunctionType:
        # A decorator can give a function another's `__module__`, but not its globals.
        name = _our_name(value.__globals__.get("__name__"), value.__qualname__)
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [name, _plain([cells, value.__defaults__, value.__kwdefaults__])]
    if isinstance(value, type):
        return _our_name(value.__module__, value.__qualname__)
    return [_plain(kind), _plain(_contents(value))]


def _our_name(module: str | None, name: str) -> str:
    if str(module).partition(".")[0] not in [folder.name for folder in _OURS]:
        raise _ForeignCode
    return f"{module}:{name}"


def _contents(value: Any) -> list[Any]:
    """What a pickle of one of our objects holds, less what it only caches."""
    _, arguments, *states = value.__reduce_ex__(2)
    state = states[0] if states else None
    if isinstance(state, dict):
        state = {
            name: item
            for name, item in state.items()
            if not isinstance(getattr(type(value), name, None), cached_property)
        }
    return [arguments, state]
