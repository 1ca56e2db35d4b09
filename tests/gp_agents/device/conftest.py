import numpy as np
import pytest

import gp_agents
from gp_agents.device import checkpoint, loop, pace
from gp_envs import LoopSpec


class Clock:
    """Stands in for the `time` module. Each sleep takes `oversleep` longer than asked."""

    now, oversleep = 1000.0, 1e-9

    def perf_counter(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds + self.oversleep


class Tank:
    """A lag with a gain of a half, which moves on by a sample when it is read."""

    spec = LoopSpec((0, 10), (0, 5), dt=0.1, u_names="valve", y_names="level")

    def __init__(self):
        self.level, self.valve, self.written = 1.0, 2.0, []

    def read(self):
        self.level = 0.8 * self.level + 0.1 * self.valve
        return self.level

    def write(self, u):
        self.valve = u
        self.written.append(u)

    def run(self, agent, **options):
        usual = {"read": self.read, "write": self.write, "setpoint": 2.0, "safe": 0.5}
        usual |= {"applied": 2.0, "steps": 10, "real_time": False}
        return gp_agents.run_device(agent, **usual | options)


class Counter(gp_agents.Agent):
    """Sends 0.1, 0.2 and so on, and notes all that it is told."""

    saved_state = ("acts",)

    def __init__(self, env):
        super().__init__(env)
        self.acts, self.resets, self.seen = 0, [], []

    def reset(self, applied=None):
        super().reset(applied)
        self.resets.append(applied[0])

    def observe(self, obs, action, reward, next_obs):
        super().observe(obs, action, reward, next_obs)
        self.seen.append([action[0], *next_obs])

    def _decide(self):
        self.acts += 1
        return np.array([self.acts % 100 / 50 - 1])


@pytest.fixture
def clock(monkeypatch):
    fake = Clock()
    for module in (checkpoint, loop, pace):
        monkeypatch.setattr(module, "time", fake)
    return fake


@pytest.fixture
def tank():
    return Tank()


@pytest.fixture
def counter():
    return Counter(Tank.spec)
