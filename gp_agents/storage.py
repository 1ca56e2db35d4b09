"""Saved agents and models: a NumPy archive of plain arrays and one JSON document. No pickle."""

import importlib
import json
import os
import secrets
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

import numpy as np

from gp_envs.spec import LoopSpec

FORMAT, VERSION = "gp-control", 1

# The only classes that a file can name, and where they live today.
_CLASSES = {
    "Kernel": "gp.kernels",
    "ExactGP": "gp.exact",
    "RecursiveGP": "gp.recursive",
    "KernelBank": "gp.bank",
    "FullGP": "gp.full",
    "EveryStepLearner": "gp.full",
    "Model": "models.model",
    "Tracker": "models.tracker",
    "Signals": "controllers.signals",
    "BDRGP": "controllers.dual",
    "BDFGP": "controllers.dual",
    "DualController": "controllers.dual",
    "Excitation": "controllers.identified",
    "GPIMC": "controllers.imc",
    "GPMPC": "controllers.mpc",
    "Planner": "controllers.planner",
    "PID": "baselines.pid",
    "STR": "baselines.linear",
    "PPO": "baselines.rl",
    "SAC": "baselines.rl",
    "TD3": "baselines.rl",
}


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


class Storable:
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this object to `path`, atomically. `gp_agents.load` reads it back."""
        arrays: dict[str, Any] = {}
        document = {"format": FORMAT, "version": VERSION, "object": _encode(self, arrays)}
        arrays["document"] = np.frombuffer(json.dumps(document).encode(), dtype=np.uint8)
        with atomic_write(path) as file:
            np.savez(file, **arrays)

    def _loaded(self) -> None:
        """Finish loading."""


def load(path: str | os.PathLike[str]) -> Any:
    """The agent or model saved at `path`. Nothing in the file is executed."""
    with open(path, "rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            document = json.loads(archive["document"].tobytes())
            version = document["version"] if document["format"] == FORMAT else 0
            loaded = _decode(document["object"], archive) if version == VERSION else None
            newer = version > VERSION
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            LookupError,
            TypeError,
            ValueError,
        ) as error:
            raise ValueError(f"{path} is not a gp-control file, or is damaged") from error
    if newer:
        raise ValueError(
            f"{path} has format version {version}, newer than the {VERSION} that this release "
            "reads: upgrade gp-control"
        )
    if not isinstance(loaded, Storable):
        raise ValueError(f"{path} is not a gp-control file, or is damaged")
    loaded._loaded()
    return loaded


def _class_named(name: str) -> Any:
    return getattr(importlib.import_module(f"gp_agents.{_CLASSES[name]}"), name)


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    kind = type(value).__name__
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        key = f"array{len(arrays)}"
        arrays[key] = value
        return ["array", key]
    if type(value) in (list, tuple):
        return [kind, [_encode(item, arrays) for item in value]]
    if isinstance(value, dict):
        return ["dict", {key: _encode(item, arrays) for key, item in value.items()}]
    if isinstance(value, np.random.Generator):
        return ["rng", value.bit_generator.state]
    if isinstance(value, LoopSpec):
        return ["spec", asdict(value)]
    if kind in _CLASSES and type(value) is _class_named(kind):
        return [kind, _encode(value.__getstate__(), arrays)]
    raise TypeError(f"cannot save an object that holds a {kind}: files hold data, never code")


def _decode(node: Any, archive: Any) -> Any:
    if not isinstance(node, list):
        return node
    kind, content = node
    if kind == "array":
        return archive[content]
    if kind in ("list", "tuple"):
        items = [_decode(item, archive) for item in content]
        return items if kind == "list" else tuple(items)
    if kind == "dict":
        return {key: _decode(item, archive) for key, item in dict(content).items()}
    if kind == "rng":
        rng = np.random.default_rng(0)
        rng.bit_generator.state = content
        return rng
    if kind == "spec":
        return LoopSpec(**content)
    value = object.__new__(_class_named(kind))
    getattr(value, "__setstate__", vars(value).update)(_decode(content, archive))
    return value
