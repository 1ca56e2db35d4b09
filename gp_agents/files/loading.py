"""Reads back what `save` wrote."""

import json
import os
import warnings
from typing import Any

import numpy as np

from gp_agents import storage
from gp_agents.baselines import linear, pid, relay, rl  # noqa: F401  (so that files can name them)
from gp_agents.baselines.tuning import settings  # noqa: F401
from gp_agents.controllers import dual, imc, mpc  # noqa: F401
from gp_agents.files import format1


def load(path: str | os.PathLike[str]) -> Any:
    """The agent or model saved at `path`. Nothing in the file is executed, and nothing imported."""
    with open(path, "rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they were given when the object was first made
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            document = json.loads(archive["document"].tobytes())
            version = document["version"] if document["format"] == storage.FORMAT else 0
            if version <= storage.VERSION:
                return _built(document["object"], archive, version)
        except storage.UnknownClass as error:
            raise ValueError(
                f"{path} is not a gp-control file, or holds a class that is not imported: {error}"
            ) from None
        except Exception as error:  # whatever a check trips over, the cause is the file
            raise ValueError(f"{path} is not a gp-control file, or is damaged: {error}") from error
    raise ValueError(
        f"{path} has format version {version}, newer than the {storage.VERSION} that this release "
        "reads: upgrade gp-control"
    )


def _built(node: Any, archive: Any, version: int) -> storage.Storable:
    if version == 1:
        saved = format1.migrated(storage.decode(node, archive, format1.Old))
    elif version == storage.VERSION:
        saved = storage.decode(node, archive, _saved)
    else:
        raise ValueError(f"there is no format version {version}")
    loaded = storage.build(saved)
    _finish(loaded)
    return loaded


def _finish(loaded: storage.Storable) -> None:
    loaded._loaded()
    if isinstance(fallback := getattr(loaded, "fallback", None), storage.Storable):
        _finish(fallback)


def _saved(kind: str, parts: dict[str, Any]) -> storage.Saved:
    return storage.Saved(kind, parts["settings"], parts["state"])
