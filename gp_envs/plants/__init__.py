"""The built-in plants, by environment id."""

from collections.abc import Callable

from gp_envs.plants import batch, loops, process, textbook
from gp_envs.plants.base import Plant

# Nonlinear plants from the literature on learning control. Their specs show the noise.
CORE: dict[str, Callable[[], Plant]] = {
    "GPAffine-v0": textbook.affine,
    "GPTanh-v0": textbook.saturating,
    "GPLag-v0": textbook.lag,
    "GPSecondOrder-v0": textbook.second_order,
    "GPCubic-v0": textbook.cubic,
    "GPCSTR-v0": process.cstr,
    "GPFourTank-v0": process.four_tank,
    "GPpH-v0": process.neutralisation,
}
# Ordinary loops, to be controlled from cold.
LOOPS: dict[str, Callable[[], Plant]] = {
    "GPBatch-v0": batch.batch_plant,
    "GPHeater-v0": loops.heater,
    "GPOven-v0": loops.oven,
    "GPTCLab-v0": loops.tclab,
    "GPSurgeTank-v0": loops.surge_tank,
    "GPWoodBerry-v0": loops.wood_berry,
    "GPServo-v0": loops.servo,
    "GPUnstableCSTR-v0": loops.unstable_cstr,
}
BUILT_IN = CORE | LOOPS
