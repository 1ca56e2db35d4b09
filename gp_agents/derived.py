"""Objects that hold derived forms of themselves, which a copy must not share."""

import inspect
from functools import cached_property
from typing import Any, Self

_derived_names: dict[type, frozenset[str]] = {}


class Derives:
    """Copies and pickles leave out each `cached_property`, which is made again when needed.

    That is where the forms that compiled code takes belong: they share arrays with their owner, and
    may hold tokens that mean nothing in another process.
    """

    def __getstate__(self) -> dict[str, Any]:
        attributes = vars(self).copy()
        for name in _cached_properties(type(self)):
            attributes.pop(name, None)
        return attributes

    def copied(self, **changes: Any) -> Self:
        """A shallow copy with these attributes replaced, unchecked."""
        other = object.__new__(type(self))
        vars(other).update(self.__getstate__(), **changes)
        return other

    def forget_derived(self) -> None:
        for name in _cached_properties(type(self)):
            vars(self).pop(name, None)


def _cached_properties(cls: type) -> frozenset[str]:
    if cls not in _derived_names:
        members = inspect.getmembers_static(cls)
        names = (name for name, member in members if isinstance(member, cached_property))
        _derived_names[cls] = frozenset(names)
    return _derived_names[cls]
