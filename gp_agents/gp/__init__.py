"""Gaussian-process regression: kernels, exact and recursive GPs, and hyperparameter learning."""

from gp_agents.gp.bank import MEMBERS, KernelBank, Member
from gp_agents.gp.exact import ExactGP
from gp_agents.gp.families import (
    constant,
    control_affine,
    from_covariance,
    matern,
    squared_exponential,
)
from gp_agents.gp.full import EveryStepLearner, FullGP
from gp_agents.gp.kernels import Kernel
from gp_agents.gp.likelihood import fit_kernel, log_marginal_likelihood
from gp_agents.gp.recursive import RecursiveGP
from gp_agents.gp.regressor import Regressor

__all__ = [
    "MEMBERS",
    "EveryStepLearner",
    "ExactGP",
    "FullGP",
    "Kernel",
    "KernelBank",
    "Member",
    "RecursiveGP",
    "Regressor",
    "constant",
    "control_affine",
    "fit_kernel",
    "from_covariance",
    "log_marginal_likelihood",
    "matern",
    "squared_exponential",
]
