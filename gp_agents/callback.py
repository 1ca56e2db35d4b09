"""Lets compiled code call a user's plain Python, which it knows by a number: its token."""

from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import numba
from numba.extending import register_jitable

NO_CALLBACK = 0
_functions: WeakValueDictionary[int, Callable[..., None]] = WeakValueDictionary()


def token_of(function: Callable[..., None]) -> int:
    """Valid in this process, for as long as the caller keeps the function alive."""
    _functions[id(function)] = function
    return id(function)


def _call(token: int, arguments: tuple[Any, ...]) -> None:
    _functions[token](*arguments)


@register_jitable(_nrt=True)
def call_back(token: int, arguments: tuple[Any, ...]) -> None:
    """The function answers by writing into arrays among its arguments."""
    with numba.objmode():
        _call(token, arguments)
