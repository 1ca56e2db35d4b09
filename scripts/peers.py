"""Speed beside GPyTorch and PC-Gym (the bench extra): python scripts/peers.py"""

from timing import heading, seconds, stepper, versus  # isort: skip

from typing import Any

import gpytorch
import gymnasium as gym
import numpy as np
import pcgym
import torch

import gp_agents
import gp_envs  # noqa: F401  (registers the plants)


class Peer(gpytorch.models.ExactGP):
    def __init__(self, x: Any, y: Any) -> None:
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel(ard_num_dims=2))

    def forward(self, x: Any) -> Any:
        return gpytorch.distributions.MultivariateNormal(0 * x[..., 0], self.kernel(x))


@torch.no_grad()
def fantasy_step() -> float:
    x, y = torch.randn(61, 2), torch.randn(61)
    model = Peer(x[:60], y[:60]).eval()
    model(x[60:])
    return seconds(lambda: model.get_fantasy_model(x[60:], y[60:])(x[:1]).variance, 20)


CSTR = {
    "N": 60,
    "tsim": 26,
    "SP": {"Ca": [0.85] * 30 + [0.9] * 30},
    "o_space": {"low": np.array([0.7, 300, 0.8]), "high": np.array([1, 350, 0.9])},
    "a_space": {"low": np.array([295]), "high": np.array([302])},
    "x0": np.array([0.8, 330, 0.8]),
    "model": "cstr",
    "normalise_a": False,
    "normalise_o": False,
    "noise": True,
    "noise_percentage": 0.001,
}


if __name__ == "__main__":
    heading("Work", "Ours", "Peer", "Theirs", "Theirs / ours", "Target")
    env = gym.make("GPAffine-v0")
    steps = [gp_agents.rollout(env, gp_agents.BDRGP(env), seed).seconds for seed in range(100)]
    versus("BD-RGP step", float(np.mean(steps)), "GPyTorch fantasy, n = 60", fantasy_step(), "200")
    coolant = np.array([299.0])
    ours = seconds(stepper(gym.make("GPCSTR-v0"), coolant), 3000)
    versus("CSTR step", ours, "PC-Gym", seconds(stepper(pcgym.make_env(CSTR), coolant), 300), "20")
