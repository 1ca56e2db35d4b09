"""Saved objects: a NumPy archive of plain arrays and one JSON document. No pickle.

A class declares its settings, which are its constructor's arguments, and its state, which is what
changes as it runs. Loading calls the constructor, with all its checks, and then lets in only state
of the shapes that the constructor made. So no file can hand compiled code an array of another size.
"""

import inspect
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from enum import Enum
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np

from gp_agents.derived import Derives
from gp_envs.spec import LoopSpec

Names = tuple[str, ...]
FORMAT, VERSION = "gp-control", 2
_classes: dict[str, type["Storable"]] = {}


class UnknownClass(ValueError):
    """A file holds an object of a class that has not been imported."""


@dataclass
class Saved:
    """An object as a file holds it, not yet built or checked.

    State that an older format did not have may be left out, if it is not `complete`.
    """

    kind: str
    settings: dict[str, Any]
    state: dict[str, Any]
    complete: bool = True


class Storable(Derives):
    """Something that `save` writes and `gp_agents.load` reads back.

    Attributes:
        saved_settings: The constructor's arguments, each kept as an attribute of that name.
        saved_state: The attributes that change, besides those that base classes declare.

    Either kind of attribute may have a leading underscore.
    """

    saved_settings: ClassVar[Names] = ()
    saved_state: ClassVar[Names] = ()
    _restoring = False  # true while `load` is calling the constructor

    def __init_subclass__(cls) -> None:
        _classes[_name_of(cls)] = cls

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this object to `path`, atomically. `gp_agents.load` reads it back."""
        arrays: dict[str, Any] = {}
        document = {"format": FORMAT, "version": VERSION, "object": _encode(self, arrays)}
        arrays["document"] = np.frombuffer(json.dumps(document).encode(), dtype=np.uint8)
        with atomic_write(path) as file:
            np.savez(file, **arrays)

    def _settings(self) -> dict[str, Any]:
        return {name: _kept(self, name) for name in self.saved_settings}

    @classmethod
    def _arguments(cls) -> Names:
        """The constructor's arguments that `saved_settings` must hold."""
        parameters = inspect.signature(cls).parameters.values()
        names = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        if _passes_options_on(cls):
            names += getattr(cls.__base__, "saved_settings", ())
        return tuple(dict.fromkeys(names))

    def _construct(self, settings: dict[str, Any]) -> None:
        type(self).__init__(self, **settings)

    def _make_room(self, state: dict[str, Any]) -> None:
        """Resize whatever grows, so that the saved state fits. Or refuse it, with a ValueError."""

    def _loaded(self) -> None:
        """Finish loading."""


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that replaces `path` only once it is written whole."""
    target = Path(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {target}: there is no folder {target.parent}")
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}.part")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def is_ours(cls: type) -> bool:
    return cls.__module__.startswith("gp_agents.")


def _name_of(cls: type) -> str:
    return cls.__name__ if is_ours(cls) else f"{cls.__module__}:{cls.__qualname__}"


def _attribute(owner: Storable, name: str) -> str:
    private = f"_{name}"
    is_property = isinstance(getattr(type(owner), private, None), property)
    return private if private in vars(owner) or is_property else name


def _declared_state(cls: type) -> dict[str, bool]:
    """Each name, and whether it is ours. A user's own state may take any shape."""
    bases = reversed(cls.__mro__)
    return {name: is_ours(base) for base in bases for name in vars(base).get("saved_state", ())}


def _kept(owner: Storable, name: str) -> Any:
    attribute = _attribute(owner, name)
    if not hasattr(owner, attribute):
        kind = type(owner).__name__
        raise TypeError(f"cannot save a {kind}: it declares {name!r}, but has no such attribute")
    return getattr(owner, attribute)


def _how_to_save(cls: type[Storable]) -> TypeError:
    return TypeError(
        f"to save a {cls.__name__}, keep its constructor's arguments as attributes and declare "
        f"in its class: saved_settings = {cls._arguments()}, and saved_state = (the names of the "
        "attributes that change as it runs)"
    )


def _settings_of(owner: Storable) -> dict[str, Any]:
    """Refuse now a file that would not open, or would open with other settings."""
    cls = type(owner)
    wanted, declared = set(cls._arguments()), set(cls.saved_settings)
    parameters = inspect.signature(cls).parameters
    if is_ours(cls):  # an optional argument of ours may end up in the state instead
        wanted = {name for name in wanted if parameters[name].default is inspect.Parameter.empty}
    if wanted - declared or (declared - set(parameters) and not _passes_options_on(cls)):
        raise _how_to_save(cls)
    return owner._settings()


def _passes_options_on(cls: type) -> bool:
    return any(p.kind == p.VAR_KEYWORD for p in inspect.signature(cls).parameters.values())


def _state_of(owner: Storable) -> dict[str, Any]:
    """A part that the constructor makes needs only its state."""
    cls = type(owner)
    if not (is_ours(cls) or "saved_state" in vars(cls)):
        raise _how_to_save(cls)
    state = {}
    for name, ours in _declared_state(cls).items():
        value = _kept(owner, name)
        state[name] = _state_of(value) if ours and isinstance(value, Storable) else value
    return state


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        key = next((key for key, held in arrays.items() if held is value), f"array{len(arrays)}")
        arrays[key] = value
        return ["array", key]
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return [kind, [_encode(item, arrays) for item in value]]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return ["dict", {key: _encode(item, arrays) for key, item in value.items()}]
    if isinstance(value, np.random.Generator) and isinstance(value.bit_generator, np.random.PCG64):
        return ["rng", value.bit_generator.state]
    if isinstance(value, LoopSpec):
        return ["spec", asdict(value)]
    if isinstance(value, Storable):
        parts = {"state": _state_of(value), "settings": _settings_of(value)}
        return [_name_of(type(value)), _encode(parts, arrays)]
    kind = type(value).__name__
    raise TypeError(f"cannot save an object that holds a {kind}: files hold data, never code")


def decode(node: Any, archive: Any, describe: Any) -> Any:
    """A document's values. `describe(kind, content)` gives what stands for each object."""
    if not isinstance(node, list):
        return node
    kind, content = node
    if kind == "array":
        return archive[content]
    if kind in ("list", "tuple"):
        items = [decode(item, archive, describe) for item in content]
        return items if kind == "list" else tuple(items)
    if kind == "dict":
        return {key: decode(item, archive, describe) for key, item in dict(content).items()}
    if kind == "rng":
        rng = np.random.default_rng(0)
        rng.bit_generator.state = content
        return rng
    if kind == "spec":
        return LoopSpec(**content)
    return describe(kind, decode(content, archive, describe))


def build(value: Any) -> Any:
    """The value, with each `Saved` in it turned into its object."""
    if type(value) in (list, tuple):
        return type(value)(map(build, value))
    if isinstance(value, dict):
        return {key: build(item) for key, item in value.items()}
    if not isinstance(value, Saved):
        return value
    if value.kind not in _classes:
        raise UnknownClass(value.kind)
    built = object.__new__(_classes[value.kind])
    vars(built)["_restoring"] = True
    built._construct(build(value.settings))
    _restore(built, build(value.state), value.complete)
    del vars(built)["_restoring"]
    return built


def _restore(owner: Storable, state: dict[str, Any], complete: bool) -> None:
    declared = _declared_state(type(owner))
    if set(state) - set(declared) or (complete and set(declared) - set(state)):
        raise ValueError(f"a {type(owner).__name__} has {sorted(declared)}, got {sorted(state)}")
    owner._make_room(state)
    for name, saved in state.items():
        attribute, ours = _attribute(owner, name), declared[name]
        fresh = getattr(owner, attribute) if ours else None
        if isinstance(fresh, Storable):
            _restore(fresh, saved, complete)
        else:
            setattr(owner, attribute, _like(fresh, saved, name))
    owner.forget_derived()


def _like(fresh: Any, saved: Any, name: str) -> Any:
    """The saved value, if it has the type and shape of the fresh one."""
    if isinstance(fresh, np.ndarray):
        if (saved.dtype, saved.shape) != (fresh.dtype, fresh.shape):
            raise ValueError(f"{name} must have shape {fresh.shape} and type {fresh.dtype}")
        return np.array(saved, dtype=fresh.dtype, order="C")
    if isinstance(fresh, Enum | bool | int | float):
        return type(fresh)(saved)
    if fresh is not None and type(saved) is not type(fresh):
        raise ValueError(f"{name} must be a {type(fresh).__name__}")
    return saved
