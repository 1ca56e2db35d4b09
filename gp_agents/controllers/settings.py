"""Settings that are assigned while the loop runs, and the refusal of any other name."""

from abc import ABCMeta
from difflib import get_close_matches
from inspect import getmembers_static, isfunction
from typing import Any


class Setting:
    """Declares a setting. Its owner keeps the value under the same name with an underscore."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, agent: Any, owner: type | None = None) -> Any:
        return self if agent is None else getattr(agent, f"_{self._name}")

    def __set__(self, agent: Any, value: Any) -> None:
        agent._retune(self._name, value)


class _SealedOnceBuilt(ABCMeta):
    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        built = super().__call__(*arguments, **options)
        built._seal()
        return built


class Tunable(metaclass=_SealedOnceBuilt):
    """Once it is built, a public name can be assigned only if it is a setting.

    So a misspelt or fixed option is not silently accepted. A user's subclass may add what it likes.
    """

    _sealed = False

    def _seal(self) -> None:
        self._sealed = type(self).__module__.startswith("gp_agents.")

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
        if self._sealed and name[0] != "_":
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
