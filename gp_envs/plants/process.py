"""Process plants in physical units. `gain` multiplies the input's effect in each."""

from math import exp, sqrt

from gp_envs.checks import Array
from gp_envs.jit import compiled, inlined
from gp_envs.plants.base import Plant
from gp_envs.plants.integrate import integrate
from gp_envs.references import Steps
from gp_envs.spec import LoopSpec

CSTR_PARAMETERS = {"gain": 1.0, "q": 100.0, "Ti": 350.0, "Caf": 1.0}
_CSTR_DT = 26 / 60  # minutes
_TANK_DT = 3.0  # seconds
_PH_DT = 15.0  # seconds


@inlined
def cstr_rates(x: Array, u: Array, p: Array, out: Array) -> None:
    concentration, temperature = x[0], x[1]
    gain, flow, feed_temperature, feed_concentration = p[0], p[1], p[2], p[3]
    volume, heat_capacity = 100.0, 1000 * 0.239
    reaction = 7.2e10 * exp(-8750 / temperature) * concentration
    cooling = gain * 5e4 * (u[0] - temperature) / (heat_capacity * volume)
    out[0] = flow / volume * (feed_concentration - concentration) - reaction
    out[1] = flow / volume * (feed_temperature - temperature) + 5e4 * reaction / heat_capacity
    out[1] += cooling


@compiled
def _cstr(x: Array, u: Array, p: Array) -> None:
    integrate(cstr_rates, x, u, p, _CSTR_DT)


def cstr() -> Plant:
    """GPCSTR-v0: an exothermic stirred tank, with PC-Gym's constants.

    Dynamics: coolant temperature Tc drives concentration Ca and temperature T.
    Noise: measurement, 0.001 mol/L and 0.05 K.
    Task: 60 samples in 26 min; Ca follows 0.85, then 0.9. T is measured and not tracked.
    """
    spec = LoopSpec(
        (295, 302),
        ((0.8, 315), (0.95, 335)),
        dt=_CSTR_DT,
        preview=20,
        noise_std=(0.001, 0.05),
        tracked=0,
        u_names="Tc (K)",
        y_names=("Ca (mol/L)", "T (K)"),
    )
    return Plant(
        spec=spec,
        advance=_cstr,
        start=[0.8, 330.0],
        rest_input=300.0,
        reference=Steps([0.85, 0.9], hold=30),
        parameters=CSTR_PARAMETERS,
        lookahead=20,
    )


@inlined
def _outflow(area: float, level: float) -> float:
    return area * sqrt(2 * 981 * max(level, 0.0))


@inlined
def _tank_rates(x: Array, u: Array, p: Array, out: Array) -> None:
    pump1, pump2, gamma = p[0] * max(u[0], 0.0), p[0] * max(u[1], 0.0), p[1]
    upper3, upper4 = _outflow(0.127, x[2]), _outflow(0.127, x[3])
    out[0] = (upper3 - _outflow(0.233, x[0]) + gamma * pump1) / 50.27
    out[1] = (upper4 - _outflow(0.242, x[1]) + gamma * pump2) / 50.27
    out[2] = ((1 - gamma) * pump2 - upper3) / 28.27
    out[3] = ((1 - gamma) * pump1 - upper4) / 28.27


@compiled
def _four_tank(x: Array, u: Array, p: Array) -> None:
    integrate(_tank_rates, x, u, p, _TANK_DT)


def four_tank() -> Plant:
    """GPFourTank-v0: two pumps fill four coupled tanks; non-minimum phase for gamma < 0.5.

    Dynamics: Torricelli outflow. Only the lower levels h1 and h2 are measured.
    Noise: measurement, 0.05 cm.
    Task: 200 samples of 3 s, four pairs of levels, from rest under 30 mL/s on each pump.
    """
    flows_and_areas = [(30, 0.233), (30, 0.242), (18, 0.127), (18, 0.127)]
    spec = LoopSpec(
        ((0, 0), (60, 60)),
        ((0, 0), (20, 20)),
        dt=_TANK_DT,
        y_lags=2,
        u_lags=1,
        preview=40,
        noise_std=0.05,
        u_names=("u1 (mL/s)", "u2 (mL/s)"),
        y_names=("h1 (cm)", "h2 (cm)"),
    )
    return Plant(
        spec=spec,
        advance=_four_tank,
        start=[(flow / area) ** 2 / (2 * 981) for flow, area in flows_and_areas],
        rest_input=30.0,
        reference=Steps([(12, 11), (10, 12), (7, 7), (10, 8)], hold=50),
        parameters={"gain": 1.0, "gamma": 0.4},
        lookahead=60,
    )


@inlined
def _ph_rates(x: Array, u: Array, p: Array, out: Array) -> None:
    wa, wb, level = x[1], x[2], x[3]
    base, acid, buffer = p[0] * max(u[0], 0.0), p[1], p[2]
    volume = 207 * level
    out[1] = (acid * (0.003 - wa) + buffer * (-0.03 - wa) + base * (-0.00305 - wa)) / volume
    out[2] = (-acid * wb + buffer * (0.03 - wb) + base * (5e-5 - wb)) / volume
    out[3] = (acid + buffer + base - 4.586 * (level + 11.5) ** 0.607) / 207


@compiled
def _acidity(wa: float, wb: float) -> float:
    """The pH that balances the charges. The balance rises with pH, so bisection finds it."""
    low, high = 0.0, 14.0
    for _ in range(44):
        ph = (low + high) / 2
        hydrogen = 10.0**-ph
        first, second = hydrogen * 10**6.35, 10**-10.25 / hydrogen
        if wa + 1e-14 / hydrogen - hydrogen + wb * (1 + 2 * second) / (1 + first + second) > 0:
            high = ph
        else:
            low = ph
    return (low + high) / 2


@compiled
def _neutralisation(x: Array, u: Array, p: Array) -> None:
    integrate(_ph_rates, x, u, p, _PH_DT)
    for i in range(len(x)):
        x[i, 0] = _acidity(x[i, 1], x[i, 2])


def neutralisation() -> Plant:
    """GPpH-v0: Henson & Seborg's neutralisation tank.

    Dynamics: base flow q3 drives two reaction invariants and the level, which set the pH.
    Noise: measurement, 0.02.
    Task: 120 samples of 15 s, steps between pH 6 and 9, from rest under q3 = 15.6 mL/s.
    """
    acid, buffer, base = 16.6, 0.55, 15.6
    total = acid + buffer + base
    wa = (acid * 0.003 - buffer * 0.03 - base * 0.00305) / total
    wb = (buffer * 0.03 + base * 5e-5) / total
    spec = LoopSpec(
        (10, 20), (4, 10), dt=_PH_DT, preview=20, noise_std=0.02, u_names="q3 (mL/s)", y_names="pH"
    )
    return Plant(
        spec=spec,
        advance=_neutralisation,
        start=[_acidity(wa, wb), wa, wb, (total / 4.586) ** (1 / 0.607) - 11.5],
        rest_input=base,
        reference=Steps([7, 6, 8, 9, 6.5], hold=24),
        parameters={"gain": 1.0, "q1": acid, "q2": buffer},
        lookahead=20,
    )
