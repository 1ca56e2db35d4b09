"""A user's function of plain numbers, as compiled code calls it many times a sample.

If Numba can compile the function, our cached code calls it by address. Otherwise it calls back into
Python, for several points at once. Where the function has no value, such as at the root of a
negative level, it takes the value at the edge of its domain.
"""

import inspect
import logging
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from math import isfinite
from types import FunctionType
from typing import Any, Self

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, is_jitted, register_jitable
from numba.np.unsafe.ndarray import to_fixed_tuple

from gp_agents.arrays import copy, zeros
from gp_agents.bundle import Bundle
from gp_agents.callback import call_back, token_of
from gp_agents.derived import Derives
from gp_agents.dynamics.domain import HALVINGS, NO_VALUE
from gp_envs.checks import Array, sized
from gp_envs.jit import inner

_NO_ADDRESS = 0
_SAME = 1e-9  # compiled and plain results differ by rounding only
_logger = logging.getLogger("gp_agents")


class Calls(Bundle):
    """A `UserFunction` as compiled code takes it."""

    address: int
    token: int
    home: Array  # a point where it has a value
    probe: Array  # this and the rest are working room
    found: Array
    inside: Array
    outside: Array


@intrinsic
def _call_address(context: Any, address: Any, point: Any, out: Any) -> Any:
    """Call a C function of two pointers. All three are given as integers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = ir.DoubleType().as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [pointer, pointer]).as_pointer()
        function = builder.inttoptr(arguments[0], kind)
        builder.call(function, [builder.inttoptr(each, pointer) for each in arguments[1:]])
        return context.get_dummy_value()

    return numba.void(address, point, out), generate


@inner
def _call(calls: Calls, points: Array, out: Array) -> None:
    if calls.address == _NO_ADDRESS:
        call_back(calls.token, (points, out))
    else:
        for k in range(len(points)):
            _call_address(calls.address, points[k].ctypes.data, out[k].ctypes.data)  # type: ignore


@inner
def all_finite(values: Array) -> bool:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return isfinite(total)


@inner
def _probe_is_inside(calls: Calls, out: Array) -> bool:
    """If the function has a value at the probe, write it, and remember the point."""
    _call(calls, calls.probe, calls.found)
    if not all_finite(calls.found[0]):
        return False
    copy(calls.probe[0], calls.inside)
    copy(calls.found[0], out)
    return True


@inner
def _value_at_edge(calls: Calls, point: Array, out: Array) -> None:
    """Bisect towards home: along one coordinate if that is enough, or else along all."""
    probe = calls.probe[0]
    for moved in range(len(point) + 1):
        for i in range(len(point)):
            probe[i] = calls.home[i] if moved == i or moved == len(point) else point[i]
        if _probe_is_inside(calls, out):
            break
    copy(point, calls.outside)
    for _ in range(HALVINGS):
        for i in range(len(point)):
            probe[i] = (calls.inside[i] + calls.outside[i]) / 2
        if not _probe_is_inside(calls, out):
            copy(probe, calls.outside)


@inner
def evaluate(calls: Calls, points: Array, out: Array) -> None:
    """Write a row of values for each row of points."""
    _call(calls, points, out)
    for k in range(len(points)):
        if not all_finite(out[k]):
            _value_at_edge(calls, points[k], out[k])


@register_jitable
def _only(values: Array) -> Any:
    return values[0]


@register_jitable
def _all(values: Array) -> Any:
    return values.copy()


def _jitted(function: FunctionType) -> Any:
    """Numba's form of a function, and of the functions of its own module that it calls."""
    names = dict(function.__globals__)
    for name, value in inspect.getclosurevars(function).globals.items():
        if inspect.isfunction(value) and value.__globals__ is function.__globals__:
            names[name] = _jitted(value)
    parts = function.__name__, function.__defaults__, function.__closure__
    twin = FunctionType(function.__code__, names, *parts)
    return numba.njit(error_model="numpy", boundscheck=True)(twin)


class UserFunction(Derives):
    """`function(x, u, **parameters)` or `function(x)`, of a flat point that holds them in turn.

    Args:
        name: What an error calls it.
        counts: The lengths of x and, if it takes one, of u. A single value goes as a number.
        keywords: The parameters' names.
        home: A point where it must have a value.
        size: How many values it must give.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        counts: Sequence[int],
        keywords: Sequence[str],
        home: Array,
        size: int,
    ) -> None:
        self._name, self._function, self._keywords = name, function, tuple(keywords)
        self._home, self._size, self._first_keyword = home, size, sum(counts)
        self._parts = [
            (_only if count == 1 else _all, int(stop) - count, int(stop))
            for count, stop in zip(counts, np.cumsum(counts), strict=True)
        ]
        where = f"at x0 = {home[: counts[0]]}" + " and the first guesses" * bool(keywords)
        try:
            with np.errstate(all="ignore"):
                result = self._plainly(home)
        except (*NO_VALUE, IndexError, TypeError) as error:
            raise ValueError(f"{name} fails {where} ({type(error).__name__}: {error})") from error
        self._at_home = sized(name, result, size)
        if not np.isfinite(self._at_home).all():
            raise ValueError(f"{name} is not finite {where}: it gives {self._at_home}")

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # it never changes, and a copy would compile again

    def _plainly(self, point: Array) -> Any:
        arguments = [take(point[start:stop]) for take, start, stop in self._parts]
        named = zip(self._keywords, point[self._first_keyword :], strict=False)
        return self._function(*arguments, **dict(named))

    @np.errstate(all="ignore")
    def __call__(self, points: Array, out: Array) -> None:
        """The callback."""
        for k in range(len(points)):
            try:
                out[k] = self._plainly(points[k])
            except NO_VALUE:
                out[k] = np.nan

    @cached_property
    def _compiled(self) -> Any:
        """The C function, or None."""
        found = np.empty(self._size)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                compiled = self._compile()
            pointers = zip((self._home, found), compiled.ctypes.argtypes, strict=True)
            compiled.ctypes(*(array.ctypes.data_as(kind) for array, kind in pointers))
        except Exception as error:  # Numba has many ways to decline
            _logger.info("%s runs as plain Python, as it does not compile: %s", self._name, error)
            return None
        return compiled if np.allclose(found, self._at_home, rtol=_SAME, atol=0) else None

    def _compile(self) -> Any:
        plain: Any = self._function
        given = {}
        if isinstance(plain, partial) and not plain.args:
            plain, given = plain.func, plain.keywords
        plain = plain.py_func if is_jitted(plain) else plain
        jitted = _jitted(plain)
        # Compiled code passes all by position: each from the point, or else as given or by default.
        later = list(inspect.signature(plain).parameters.values())[len(self._parts) :]
        places = {name: self._first_keyword + i for i, name in enumerate(self._keywords)}
        sources = np.array([places.get(each.name, -1) for each in later], dtype=np.int64)
        given = given | dict.fromkeys(places, 0.0)
        defaults = np.array([given.get(each.name, each.default) for each in later], float)
        (take_x, _, n_x), (take_u, first_u, stop_u) = self._parts[0], self._parts[-1]
        width, size, count = len(self._home), self._size, len(later)

        @register_jitable
        def of_state(point: Array, rest: Any) -> Any:
            return jitted(take_x(point[:n_x]), *rest)

        @register_jitable
        def of_both(point: Array, rest: Any) -> Any:
            return jitted(take_x(point[:n_x]), take_u(point[first_u:stop_u]), *rest)

        apply = of_both if first_u else of_state
        as_tuple: Any = to_fixed_tuple

        def call(point_address: Any, out_address: Any) -> None:
            point, out = numba.carray(point_address, width), numba.carray(out_address, size)
            try:
                values = np.empty(count)
                for i in range(count):
                    values[i] = point[sources[i]] if sources[i] >= 0 else defaults[i]
                result = np.asarray(apply(point, as_tuple(values, count))).ravel()
                for i in range(size):
                    out[i] = result[i] if len(result) == size else np.nan
            except Exception:
                out[0] = np.nan

        pointer = numba.types.CPointer(numba.float64)
        return numba.cfunc(numba.void(pointer, pointer), error_model="numpy")(call)

    @property
    def is_compiled(self) -> bool:
        return self._compiled is not None

    def calls(self) -> Calls:
        """Valid while this object lives."""
        address, width = (
            self._compiled.address if self.is_compiled else _NO_ADDRESS,
            len(self._home),
        )
        room = zeros((1, width), (1, self._size), width, width)
        return Calls(address, token_of(self), self._home, *room)
