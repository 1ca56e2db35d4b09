"""Ordinary loops in physical units, with noisy, rounded sensors.

Their specs show what an engineer has without a test: the ranges, the sample time, and the input
that the plant is running on. Noise and dead time are for the agent to find.
"""

from math import copysign, exp, log, pi
from typing import Any

from gp_envs.checks import Array
from gp_envs.jit import compiled, inner
from gp_envs.plants.base import Plant, transfer_plant
from gp_envs.plants.integrate import integrate
from gp_envs.plants.linear import TransferModel
from gp_envs.plants.process import CSTR_PARAMETERS, cstr_rates
from gp_envs.plants.transfer import INTEGRATOR, Transfer, lags
from gp_envs.references import Steps
from gp_envs.spec import LoopSpec

_SERVO_DT = 0.005  # seconds
_SERVO_LAG = 0.1  # seconds
_SERVO_SPEED = 10.0  # rad/s a volt
_REACTOR_DT = 0.02  # minutes


def _spec(u_range: Any, y_range: Any, dt: float, u_names: Any, y_names: Any) -> LoopSpec:
    return LoopSpec(u_range, y_range, dt=dt, u_lags=1, u_names=u_names, y_names=y_names)


def _between_setpoints(levels: list[Any], hold: int) -> Steps:
    """A disturbance that steps half way through each hold of the set-point."""
    return Steps(levels, [hold // 2] + [hold] * (len(levels) - 1))


def heater() -> Plant:
    """GPHeater-v0: a flow heater with dead time, disturbed by its feed temperature.

    Dynamics: 0.6 exp(-18 s) / ((60 s + 1)(10 s + 1)) from the power, and exp(-24 s) / (40 s + 1)
        from the parameter `feed`, which `measured=["feed"]` shows.
    Noise: measurement, 0.1 °C, rounded to 0.1.
    Task: 600 samples of 3 s, from rest at 50 °C under 50%; set-point and feed step in turn.
    """
    paths = (lags(0.6, 60, 10, delay=18), lags(1, 40, delay=24))
    return transfer_plant(
        TransferModel((paths,), u_rest=(50.0, 20.0), y_rest=(50.0,)),
        _spec((0, 100), (20, 80), 3.0, "power (%)", "T (°C)"),
        reference=Steps([58, 46, 55, 50], hold=150),
        disturbances={"feed": _between_setpoints([20, 16, 23, 18, 21], 150)},
        noise_std=0.1,
        resolution=0.1,
    )


def oven() -> Plant:
    """GPOven-v0: a slow oven, whose set-point comes within 2 °C of a sensible limit of 108 °C.

    Dynamics: 2 exp(-10 s) / ((200 s + 1)(20 s + 1)).
    Noise: measurement, 0.1 °C, rounded to 0.1.
    Task: 600 samples of 5 s, from rest at 100 °C under 40%; set-point and heat loss step in turn.
    """
    return transfer_plant(
        TransferModel(((lags(2, 200, 20, delay=10),),), u_rest=(40.0,), y_rest=(100.0,)),
        _spec((0, 100), (60, 140), 5.0, "power (%)", "T (°C)"),
        reference=Steps([106, 90, 106, 98], hold=150),
        load=_between_setpoints([0, -4, 0, -3, 0], 150),
        noise_std=0.1,
        resolution=0.1,
    )


def tclab() -> Plant:
    """GPTCLab-v0: both heaters of the Temperature Control Lab, with its simulator's constants.

    Dynamics: each heater loses heat to a room at 21 °C in 20 s and to the other in 100 s, and its
        sensor follows it in 140 s. The first has twice the power of the second.
    Noise: measurement, 0.043 °C, rounded to 0.3223.
    Task: 600 samples of 5 s, four pairs of temperatures, from cold.
    """
    to_room = 1 / 20
    to_other = 1 / 100
    # The heaters' mean temperature decays at one rate, and their difference at another.
    modes = lags(1, 1 / to_room, 1 / (to_room + 2 * to_other), 140).denominator
    settled = to_room * (to_room + 2 * to_other)

    def path(sensor: int, source: int) -> Transfer:
        heating = (200, 100)[source] / 5720 / settled  # 200 / 5720 is in K/s for one percent
        reach = (1.0, to_room + to_other) if sensor == source else (to_other,)
        return Transfer(tuple(heating * term for term in reach), modes)

    paths = ((path(0, 0), path(0, 1)), (path(1, 0), path(1, 1)))
    return transfer_plant(
        TransferModel(paths, u_rest=(0.0, 0.0), y_rest=(21.0, 21.0)),
        _spec(
            ((0, 0), (100, 100)),
            ((20, 20), (70, 70)),
            5.0,
            ("Q1 (%)", "Q2 (%)"),
            ("T1 (°C)", "T2 (°C)"),
        ),
        reference=Steps([(45, 35), (55, 42), (40, 40), (50, 36)], hold=150),
        noise_std=0.043,
        resolution=0.3223,
    )


def surge_tank() -> Plant:
    """GPSurgeTank-v0: a level that integrates the difference between inflow and outflow.

    Dynamics: -0.01 exp(-4 s) / (s (6 s + 1)) from the outlet valve. The inflow is the load.
    Noise: measurement, 0.2%, rounded to 0.1.
    Task: 800 samples of 2 s, from rest at 50% under 50%; set-point and inflow step in turn.
    """
    path = lags(-0.01, 6, delay=4, poles=INTEGRATOR)
    return transfer_plant(
        TransferModel(((path,),), u_rest=(50.0,), y_rest=(50.0,)),
        _spec((0, 100), (0, 100), 2.0, "outlet valve (%)", "level (%)"),
        reference=Steps([60, 45, 55, 50], hold=200),
        load=_between_setpoints([0, -10, 8, -6, 5], 200),
        noise_std=0.2,
        resolution=0.1,
    )


def wood_berry() -> Plant:
    """GPWoodBerry-v0: Wood & Berry's distillation column, in deviations from its operating point.

    Dynamics: a lag and a dead time from each of reflux and steam to each composition.
    Noise: measurement, 0.01%, rounded to 0.01.
    Task: 900 samples of 1 min, from rest; one set-point steps every 75, and a load every 150.
    """
    paths = (
        (lags(12.8, 16.7, delay=1), lags(-18.9, 21, delay=3)),
        (lags(6.6, 10.9, delay=7), lags(-19.4, 14.4, delay=3)),
    )
    top = [0.7, -0.4, 0.5, -0.6, 0.3, -0.3]
    bottom = [0, 0.5, -0.4, 0.6, -0.3, 0.4, -0.5]
    setpoints = [(top[k // 2], bottom[(k + 1) // 2]) for k in range(12)]
    loads = [(0, 0), (0.03, 0), (0.03, 0.02), (-0.02, 0.02), (-0.02, -0.02), (0.02, -0.02), (0, 0)]
    return transfer_plant(
        TransferModel(paths, u_rest=(0.0, 0.0), y_rest=(0.0, 0.0)),
        _spec(
            ((-0.5, -0.5), (0.5, 0.5)),
            ((-2, -2), (2, 2)),
            1.0,
            ("reflux (lb/min)", "steam (lb/min)"),
            ("top (%)", "bottom (%)"),
        ),
        reference=Steps(setpoints, hold=75),
        load=Steps(loads, hold=[110] + [150] * 6),
        noise_std=0.01,
        resolution=0.01,
    )


@inner
def _glide(x: Array, drive: float, time: float) -> None:
    """Move the angle and the speed on, exactly, under a constant net voltage."""
    final_speed = _SERVO_SPEED * drive
    gap = x[1] - final_speed
    decay = exp(-time / _SERVO_LAG)
    x[0] += final_speed * time + gap * _SERVO_LAG * (1 - decay)
    x[1] = final_speed + gap * decay


@compiled
def _servo(x: Array, u: Array, p: Array) -> None:
    for lane in range(len(x)):
        state = x[lane]
        voltage = p[lane, 0] * u[lane, 0]
        coulomb = p[lane, 1]
        stiction = p[lane, 2]
        left = _SERVO_DT
        if state[1] != 0:
            drive = voltage - copysign(coulomb, state[1])
            braking = drive * state[1] < 0
            stop = _SERVO_LAG * log(1 - state[1] / (_SERVO_SPEED * drive)) if braking else left
            _glide(state, drive, min(stop, left))
            left -= stop
            if left > 0:
                state[1] = 0.0
        if left > 0 and abs(voltage) > max(stiction, coulomb):
            _glide(state, voltage - copysign(coulomb, voltage), left)


def servo() -> Plant:
    """GPServo-v0: a position servo with Coulomb friction and stiction.

    Dynamics: 0.1 w' = 10 (u - friction) - w. Friction is 0.6 V in motion, and holds to 0.9 V.
    Noise: measurement, 0.007 rad, rounded to 1,024 counts a turn.
    Task: 900 samples of 5 ms, from rest at 0; large and small steps of the angle.
    """
    return Plant(
        spec=_spec((-12, 12), (-pi, pi), _SERVO_DT, "voltage (V)", "angle (rad)"),
        advance=_servo,
        start=[0.0, 0.0],
        reference=Steps([1, -1, -0.8, 1.5, 0.5, 0], hold=150),
        parameters={"gain": 1.0, "coulomb": 0.6, "stiction": 0.9},
        noise_std=0.007,
        resolution=2 * pi / 1024,
        lookahead=0,  # a stuck shaft gives the oracle's planner no slope to follow
    )


@compiled
def _unstable_cstr(x: Array, u: Array, p: Array) -> None:
    # The temperature is the only output here, so it comes first in the state.
    integrate(cstr_rates, x[:, ::-1], u, p, _REACTOR_DT)


def unstable_cstr() -> Plant:
    """GPUnstableCSTR-v0: the reactor of GPCSTR-v0 at its unstable steady state of 350 K.

    Dynamics: left alone, it ignites or goes out. Only the temperature is measured.
    Noise: measurement, 0.05 K, rounded to 0.02.
    Task: 600 samples of 0.02 min, from 350 K under 300 K; set-point and feed step in turn.
    """
    feed = _between_setpoints([350, 352, 349, 351, 350], 150)
    return Plant(
        spec=_spec((270, 330), (330, 370), _REACTOR_DT, "Tc (K)", "T (K)"),
        advance=_unstable_cstr,
        start=[350.0, 0.5],
        rest_input=300.0,
        reference=Steps([350, 353, 347, 350], hold=150),
        parameters={**CSTR_PARAMETERS, "Ti": feed},
        noise_std=0.05,
        resolution=0.02,
        lookahead=20,
    )
