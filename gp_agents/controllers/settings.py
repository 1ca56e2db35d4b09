"""Settings that are assigned while the loop runs, and the refusal of any other name."""

from collections.abc import Callable
from difflib import get_close_matches
from functools import wraps
from inspect import getmembers_static, isfunction
from typing import Any

import numpy as np

from gp_agents.storage import Storable, is_ours


class Setting:
    """Declares a setting. Its value is the owner's attribute of that name with an underscore.

    Or it decorates a method that gives the value, as `property` does.
    """

    def __init__(self, getter: Callable[[Any], Any] | None = None) -> None:
        self._getter = getter

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, agent: Any, owner: type | None = None) -> Any:
        if agent is None:
            return self
        value = self._getter(agent) if self._getter else getattr(agent, f"_{self._name}")
        if isinstance(value, np.ndarray):  # an edit in place would not be acted on
            value = np.broadcast_to(value, value.shape)
        return value

    def __set__(self, agent: Any, value: Any) -> None:
        agent._retune(self._name, value)


class Tunable(Storable):
    """Once it is built, a public name can be assigned only if it is a setting.

    So a misspelt or fixed option is not silently accepted. A user's subclass may add what it likes.
    """

    _sealed = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not (is_ours(cls) and (construct := vars(cls).get("__init__"))):
            return

        @wraps(construct)
        def construct_and_seal(self: Tunable, *arguments: Any, **options: Any) -> None:
            construct(self, *arguments, **options)
            self._sealed = is_ours(type(self)) and type(self).__init__ is construct_and_seal

        cls.__init__ = construct_and_seal  # type: ignore[method-assign, assignment]

    @property
    def tuning(self) -> dict[str, Any]:
        """Each setting that can be assigned, with its present value."""
        members = getmembers_static(type(self))
        names = [name for name, member in members if isinstance(member, Setting)]
        return {name: getattr(self, name) for name in names}

    def _retune(self, name: str, value: Any) -> None:
        """An override checks the value and acts on it, and then calls this."""
        setattr(self, f"_{name}", value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] != "_" and self._sealed and not self._restoring:
            self._check_assignable(name)
        object.__setattr__(self, name, value)

    def _check_assignable(self, name: str) -> None:
        declared = getattr(type(self), name, None)
        if isinstance(declared, Setting) or isfunction(declared):  # a method may be wrapped
            return
        guesses = "".join(f" Did you mean {x}?" for x in get_close_matches(name, self.tuning, 1))
        raise AttributeError(
            f"{name!r} is no setting of a running {type(self).__name__}, which has "
            f"{', '.join(self.tuning)}.{guesses}"
        )
