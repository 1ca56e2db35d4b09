"""A results folder: one configuration, and each finished job as soon as it ends."""

import io
import json
import os
import shutil
from collections.abc import Collection
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from gp_agents.evaluation.provenance import digest
from gp_agents.evaluation.work import Part
from gp_agents.storage import atomic_write
from gp_envs.spec import LoopSpec

FORMAT, VERSION = "gp-control results", 1
# What `Results.save` writes. The last marks the folder as finished.
RESULT_FILES = (
    "trajectories.npz", "table.md", "table.tex", "report.html",
    "summary.csv", "improvement.csv", "curves.csv", "runs.csv",
)  # fmt: skip
_CALLED = {"signals": "environments", "training_asked": "training"}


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


def _request(config: dict[str, Any]) -> dict[str, Any]:
    """What was asked for, without what follows from the code. Earlier releases noted less."""
    request = {key: config[key] for key in config.keys() - {"versions", "training", "oracle"}}
    request["agents"] = [name for name, _ in config.get("agents", [])]
    request["environments"] = [
        [name, LoopSpec(**task["spec"]), task["steps"]]
        for name, task in config.get("environments", [])
    ]
    return request


def _differences(ours: dict[str, Any], stored: dict[str, Any]) -> list[str]:
    asked, held = _request(ours), _request(stored)
    differing = {key for key in asked.keys() & held.keys() if asked[key] != held[key]}
    return sorted({_CALLED.get(key, key) for key in differing})


class Folder:
    """Claims `path` for a configuration, or refuses if it holds anything else."""

    def __init__(self, path: str | os.PathLike[str], config: dict[str, Any]) -> None:
        self.path, self.config = Path(path), config
        if (self.path / "config.json").exists():
            if differing := _differences(config, read_config(self.path)):
                raise FileExistsError(
                    f"{path} holds a comparison with other {', '.join(differing)}: "
                    "choose another folder, or delete this one"
                )
        elif self.path.exists() and any(not f.name.startswith(".") for f in self.path.iterdir()):
            raise FileExistsError(f"{path} holds other files: choose a new or empty folder")
        else:
            self.path.mkdir(parents=True, exist_ok=True)
            self.write_config()

    def write_config(self) -> None:
        document = {"format": FORMAT, "version": VERSION, "config": self.config}
        write_text(self.path / "config.json", json.dumps(document, indent=1))

    @property
    def finished(self) -> bool:
        return (self.path / RESULT_FILES[-1]).exists()

    def _file(self, key: str, kind: str) -> Path:
        return self.path / "parts" / f"{key}.{kind}.npz"

    def put(self, key: str, part: Part, stamp: str) -> None:
        """`stamp` stands for all that the job depended on, apart from gp-control's source."""
        self._file(key, "").parent.mkdir(exist_ok=True)
        if part.saved:
            with atomic_write(self._file(key, "agent")) as file:
                file.write(part.saved)
        label = {"stamp": stamp, "source": part.source, "agent": digest(part.saved)}
        texts = {"facts": part.facts, "label": label}
        arrays: dict[str, Any] = {k: np.array(json.dumps(v).encode()) for k, v in texts.items()}
        # Entries have checksums, but their index has none, so they are listed too.
        arrays |= {**part.arrays, "names": np.array(list(part.arrays), dtype=str)}
        with atomic_write(self._file(key, "result")) as file:
            np.savez(file, **arrays)

    def get(self, key: str, stamp: str) -> Part | None:
        """The part stored under this stamp, unless it is missing or damaged."""
        try:
            stored = io.BytesIO(self._file(key, "result").read_bytes())
            with np.load(stored, allow_pickle=False) as archive:
                facts, label = (json.loads(archive[name].item()) for name in ("facts", "label"))
                arrays = {name: archive[name] for name in archive["names"].tolist()}
            agent = self._file(key, "agent")
            saved = agent.read_bytes() if agent.exists() else b""
            if (label["stamp"], label["agent"]) != (stamp, digest(saved)):
                return None
            return Part(facts, arrays, saved=saved, source=label["source"])
        except Exception:  # damage shows as any of a dozen errors of zipfile, NumPy and json
            return None

    def set_aside(self, reused: Collection[str]) -> Path | None:
        """Move finished results, and all parts but these, to a new folder under `earlier`."""
        kept = {self._file(key, kind) for key in reused for kind in ("result", "agent")}
        parts = [path for path in self.path.glob("parts/*.npz") if path not in kept]
        results = [self.path / name for name in RESULT_FILES if (self.path / name).exists()]
        if not (parts or self.finished):
            return None
        places = (self.path / "earlier" / str(number) for number in count(1))
        place = next(place for place in places if not place.exists())
        (place / "parts").mkdir(parents=True)
        # Copied before any is removed, so that a kill leaves one folder or the other whole.
        for path in [self.path / "config.json", *results]:
            with path.open("rb") as original, atomic_write(place / path.name) as copy:
                shutil.copyfileobj(original, copy)
        for path in reversed(results):
            path.unlink()
        for path in parts:
            path.rename(place / "parts" / path.name)
        return place
