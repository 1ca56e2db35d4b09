"""A results folder: one configuration, and each finished job as soon as it ends."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gp_agents.evaluation.work import Part
from gp_agents.storage import Storable, atomic_write, load

FORMAT, VERSION = "gp-control results", 1


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def read_config(path: Path) -> dict[str, Any]:
    try:
        stored = json.loads((path / "config.json").read_bytes())
        config, newer = dict(stored["config"]), stored["version"] > VERSION
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        raise ValueError(f"{path} is not a gp-control results folder, or is damaged") from None
    if newer:
        raise ValueError(f"{path} has a newer format than this release reads: upgrade gp-control")
    return config


class Folder:
    """Claims `path` for a configuration, or refuses if it holds anything else."""

    def __init__(self, path: str | os.PathLike[str], config: dict[str, Any]) -> None:
        self.path = Path(path)
        if (self.path / "config.json").exists():
            stored = read_config(self.path)
            if differing := sorted(key for key in config if config[key] != stored.get(key)):
                raise FileExistsError(
                    f"{path} holds a comparison with other {', '.join(differing)}: "
                    "choose another folder, or delete this one"
                )
        elif self.path.exists() and any(not f.name.startswith(".") for f in self.path.iterdir()):
            raise FileExistsError(f"{path} holds other files: choose a new or empty folder")
        else:
            self.path.mkdir(parents=True, exist_ok=True)
            document = {"format": FORMAT, "version": VERSION, "config": config}
            write_text(self.path / "config.json", json.dumps(document, indent=1))

    @property
    def finished(self) -> bool:
        return (self.path / "runs.csv").exists()

    def _file(self, key: str, kind: str) -> Path:
        return self.path / "parts" / f"{key}.{kind}.npz"

    def put(self, key: str, part: Part) -> None:
        self._file(key, "").parent.mkdir(exist_ok=True)
        if isinstance(part.agent, Storable):
            with suppress(TypeError):  # an agent that holds code is trained again if needed
                part.agent.save(self._file(key, "agent"))
        arrays: dict[str, Any] = {"facts": np.array(json.dumps(part.facts).encode()), **part.arrays}
        with atomic_write(self._file(key, "result")) as file:
            np.savez(file, **arrays)

    def get(self, key: str) -> Part | None:
        if not self._file(key, "result").exists():
            return None
        with np.load(self._file(key, "result"), allow_pickle=False) as archive:
            arrays = dict(archive)
        agent = load(self._file(key, "agent")) if self._file(key, "agent").exists() else None
        return Part(json.loads(arrays.pop("facts").item()), arrays, agent)
