"""A heater in plain Python, and the loop that a user would write around it."""

from functools import cache
from types import SimpleNamespace

import numpy as np

from gp_agents import PID, identify
from gp_envs import LoopSpec, ObservationBuilder

SPEC = LoopSpec((0, 100), (20, 80))


class Heater:
    """Two lags behind a dead time, resting at 50 under `rest`."""

    def __init__(self, rest=70.0, lags=(20, 3), delay=6, noise=0.1):
        self.rest, self.gain, self.noise = rest, 0.6, noise
        self._shares = 1 - np.exp(-1 / np.array(lags))
        self._waiting, self._inner, self._outer = [rest] * delay, 0.0, 0.0
        self._rng = np.random.default_rng(0)

    def read(self):
        return 50 + self._outer + self.noise * self._rng.normal()

    def write(self, u):
        self._waiting.append(u)
        flow = self.gain * (self._waiting.pop(0) - self.rest)
        self._inner += self._shares[0] * (flow - self._inner)
        self._outer += self._shares[1] * (self._inner - self._outer)


def square(k):
    return 50 + 5 * (k // 150 % 2)


def pi(spec=SPEC):
    return PID(spec, gains=(1.5, 0.07, 0, 1.5))


@cache
def model():
    """Of a heater that rests under 40, so that one which rests under 70 has a load."""
    heater, u, y = Heater(rest=40.0), np.repeat([40, 60, 30, 55, 35, 50, 40], 50), []
    for level in u:
        y.append(heater.read())
        heater.write(level)
    return identify(u, y, y_lags=2, u_lags=1, delay=6)


def run(agent, heater, steps, setpoint=lambda k: 50.0, sensor=lambda k, y: y, event=lambda k: None):
    history, rows = ObservationBuilder(agent.spec), []
    obs = history.reset(heater.read(), setpoint(0))
    agent.reset(applied=heater.rest)
    for k in range(steps):
        event(k)
        action = agent.act(obs)
        heater.write(action[0])
        y = heater.read()
        next_obs = history.step(sensor(k, y), setpoint(k + 1), action)
        agent.observe(obs, action, 0.0, next_obs)
        obs = next_obs
        rows.append((action[0], y, agent.status, agent.in_charge))
    columns = map(np.array, zip(*rows, strict=True))
    return SimpleNamespace(**dict(zip(("u", "y", "status", "in_charge"), columns, strict=True)))
