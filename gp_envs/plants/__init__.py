"""The built-in plants, by environment id."""

from collections.abc import Callable

from gp_envs.plants import process, textbook
from gp_envs.plants.base import Plant

BUILT_IN: dict[str, Callable[[], Plant]] = {
    "GPAffine-v0": textbook.affine,
    "GPTanh-v0": textbook.saturating,
    "GPLag-v0": textbook.lag,
    "GPSecondOrder-v0": textbook.second_order,
    "GPCubic-v0": textbook.cubic,
    "GPCSTR-v0": process.cstr,
    "GPFourTank-v0": process.four_tank,
    "GPpH-v0": process.neutralisation,
}
