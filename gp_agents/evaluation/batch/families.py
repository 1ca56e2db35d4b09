"""The families of plants that a batch can run on, and how some of their members are picked."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gp_envs import BATCH_PROCESSES, Plant, random_loop
from gp_envs.plants.batch import batch_plant

_HELD_OUT_SIZE = 100  # enough to know a median to a few percent

Subset = str | int | Iterable[str | int] | None


@dataclass(frozen=True)
class Family:
    names: tuple[str, ...]
    plant: Callable[[int], Plant]

    def chosen(self, subset: Subset) -> list[int]:
        """The indices, in order, of the members that any item of `subset` picks."""
        if subset is None:
            return list(range(len(self.names)))
        items = [subset] if isinstance(subset, str | int) else list(subset)
        if not items:
            raise ValueError("subset is empty: leave it out to run every plant")
        return sorted({index for item in items for index in self._picked(str(item))})

    def _picked(self, item: str) -> list[int]:
        indices = list(range(len(self.names)))
        if re.fullmatch(r"\d*:\d*(:[1-9]\d*)?", item):
            picked = indices[slice(*(int(end) if end else None for end in item.split(":")))]
        else:
            picked = [i for i in indices if item == str(i) or _is_in(self.names[i], item)]
        if not picked:
            first = self.names[0]
            raise ValueError(
                f"the subset {item!r} picks no plant: give a name such as {first}, a group such as "
                f"{first.partition('-')[0]}, an index below {len(indices)} or a slice such as ::5"
            )
        return picked


def _is_in(name: str, group: str) -> bool:
    return name == group or name.startswith(f"{group}-")


FAMILIES = {
    "standard": Family(BATCH_PROCESSES, batch_plant),
    "held-out": Family(tuple(f"loop-{seed}" for seed in range(_HELD_OUT_SIZE)), random_loop),
}
