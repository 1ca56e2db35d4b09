"""Decides which of a folder's finished jobs still hold, and says so."""

import json
import logging
from typing import Any

from gp_agents.evaluation.folder import Folder
from gp_agents.evaluation.plan import Pair
from gp_agents.evaluation.provenance import digest, source_digest
from gp_agents.evaluation.work import Part

_log = logging.getLogger(__name__)


def stamps(pairs: list[Pair], config: dict[str, Any]) -> dict[str, str]:
    """For each job, a digest of what it depends on, apart from source code."""
    shared = [config[name] for name in ("runs", "seed", "training_seeds", "curves", "versions")]
    return {
        key: digest(json.dumps([key, pair.matchup.fingerprint, pair.budget, shared]).encode())
        for pair in pairs
        for key in pair.keys
    }


def resume(folder: Folder, pairs: list[Pair], reuse_own: bool) -> dict[str, Part]:
    """The parts that can be reused. Whatever is to be replaced is set aside first."""
    stamped, source = stamps(pairs, folder.config), source_digest()
    reused: dict[str, Part] = {}
    for pair in pairs:
        stored = {key: part for key in pair.keys if (part := folder.get(key, stamped[key]))}
        sound = {key: part for key, part in stored.items() if _holds(part, source)}
        name = f"{pair.matchup.agent} on {pair.matchup.env}"
        if sound and pair.matchup.fingerprint is None and not reuse_own:
            _log.warning(
                "Redoing %s, since your code may have changed; reuse_own (--reuse-own) says that "
                "it has not.",
                name,
            )
        elif usable := _usable(pair, sound):
            _log.warning("Reusing %d of %d jobs of %s.", len(usable), len(pair.keys), name)
            reused |= usable
    if len(reused) < len(stamped):
        if place := folder.set_aside(reused):
            _log.warning(
                "Work is redone if its code or settings may have changed, or if it failed or is "
                "damaged. What it replaces is kept in %s.",
                place,
            )
        folder.write_config()
    return reused


def _holds(part: Part, source: str | None) -> bool:
    """A failure may have been the machine's, so it is tried again, unless the plant diverged."""
    failure = part.facts["failure"]
    failures = set(failure) if isinstance(failure, list) else {failure}
    return source is not None and part.source == source and failures <= {"", "diverged"}


def _usable(pair: Pair, parts: dict[str, Part]) -> dict[str, Part]:
    """A training whose agent could not be stored is of no use to runs that are still to do."""
    needed = {training for scoring, training in pair.needs.items() if scoring not in parts}
    return {key: part for key, part in parts.items() if part.saved or key not in needed}
