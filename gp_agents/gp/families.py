"""The kernels that users make, and what the `kernel=` option accepts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gp_agents.gp.factors import Factor
from gp_agents.gp.kernels import MAX_DIMS, Kernel
from gp_agents.scale import identity
from gp_envs.checks import Array, numbers, positive, whole

# A name, a function from lengths to a kernel, or a kernel with a column for each regressor.
KernelChoice = str | Callable[[Array], Kernel] | Kernel


def _single(family: Any, dims: int, hyperparameters: dict[str, Any], column: int = 0) -> Kernel:
    places: dict[str, Any] = {}
    values: list[float] = []
    for name, given in hyperparameters.items():
        value = numbers(name, given)
        if value.ndim > 1 or not np.all(value > 0):
            raise ValueError(f"{name} must be a number, or a list of them, above zero: got {given}")
        places[name] = (len(values) + np.arange(value.size).reshape(value.shape)).tolist()
        values += value.ravel().tolist()
    overall = np.isin(np.arange(len(values)), places.get("variance", []))
    factor = Factor(family, places, identity(whole("dims", dims, 1, MAX_DIMS)), column=column)
    return Kernel(dims, ((factor,),), values, np.isfinite(values), overall)


def _times(kernel: Kernel, column: int | None) -> Kernel:
    return kernel if column is None else kernel * linear(kernel.dims, column)


def _stationary(family: str, lengths: Any, variance: float) -> Kernel:
    lengths = np.atleast_1d(numbers("lengths", lengths))
    hyperparameters = {"variance": positive("variance", variance), "lengths": lengths}
    return _single(family, len(lengths), hyperparameters)


def squared_exponential(lengths: Any, variance: float = 1.0, *, times: int | None = None) -> Kernel:
    """variance * exp(-r^2 / 2), with a length a column; an infinite one leaves its column out.

    If `times` names a column j, the kernel is multiplied by a[j] * b[j].
    """
    return _times(_stationary("squared_exponential", lengths, variance), times)


def matern(lengths: Any, variance: float = 1.0, nu: float = 2.5) -> Kernel:
    """The Matérn kernel, for functions with one derivative (nu = 1.5) or two (2.5)."""
    if nu not in (1.5, 2.5):
        raise ValueError(f"nu must be 1.5 or 2.5, got {nu!r}")
    return _stationary("matern32" if nu == 1.5 else "matern52", lengths, variance)


def constant(dims: int, variance: float = 1.0, *, times: int | None = None) -> Kernel:
    """k = variance, or the linear kernel variance * a[j] * b[j] for j = `times`."""
    return _times(_single("constant", dims, {"variance": positive("variance", variance)}), times)


def linear(dims: int, column: int) -> Kernel:
    """a[column] * b[column], a factor with no hyperparameter."""
    return _single("linear", dims, {}, whole("times", column, 0, dims - 1))


def from_covariance(
    covariance: Callable[..., Any], dims: int | None = None, **hyperparameters: Any
) -> Kernel:
    """Your own kernel: `covariance(a, b, **hyperparameters)` gives the matrix for rows of a and b.

    Hyperparameters are positive numbers or lists. One called `variance` must multiply the kernel,
    and one called `lengths` must have an entry a column, which then makes `dims` needless.
    """
    if not callable(covariance):
        raise TypeError(f"covariance must be a function, got {type(covariance).__name__}")
    if "lengths" in hyperparameters:
        lengths = hyperparameters["lengths"] = np.atleast_1d(hyperparameters["lengths"])
        if dims not in (None, len(lengths)):
            raise ValueError(f"lengths must have {dims} entries, one a column, got {len(lengths)}")
        dims = len(lengths)
    if dims is None:
        raise ValueError("give dims, the number of columns of a point, or lengths")
    return _single(covariance, dims, hyperparameters)


def affine_in_input(f: Kernel, g: Kernel, later_columns: int = 0) -> Kernel:
    """f(x, x') + g(x, x') u u', for points that hold x, then u, then any later columns."""
    f, g = (part.padded(1 + later_columns) for part in (f.labelled("f"), g.labelled("g")))
    return f + g * linear(f.dims, f.dims - 1 - later_columns)


def control_affine(
    f_lengths: Any, g_lengths: Any, f_variance: float = 1.0, g_variance: float = 1.0
) -> Kernel:
    """k_f(x, x') + k_g(x, x') u u', for points [x, u] with a length for each entry of x."""
    f, g = squared_exponential(f_lengths, f_variance), squared_exponential(g_lengths, g_variance)
    return affine_in_input(f, g)


DEFAULT_KERNEL = "squared_exponential"
_NAMED: dict[str, Callable[[Array], Kernel]] = {
    DEFAULT_KERNEL: squared_exponential,
    "matern32": partial(matern, nu=1.5),
    "matern52": matern,
}


def usual_length(dims: int) -> float:
    """For scaled points. Distances between them grow with the root of the number of columns."""
    return dims**0.5


def checked_choice(choice: Any) -> KernelChoice:
    if not (callable(choice) or (isinstance(choice, str) and choice in _NAMED)):
        raise ValueError(
            f"kernel must be one of {', '.join(_NAMED)}, a gp.Kernel, or a function from lengths "
            f"to one, got {choice!r}"
        )
    return choice


def with_parts(choice: KernelChoice, first: Any) -> KernelChoice:
    """A family's kernel, plus a kernel of it on the `first` columns alone, and one on the rest.

    Where the effects of the two groups add up, each is then learnt from all the samples.
    """
    if isinstance(choice, Kernel):
        return choice
    make = _NAMED[choice] if isinstance(choice, str) else choice
    return lambda lengths: (
        make(lengths)
        + make(np.where(first, lengths, np.inf))
        + make(np.where(first, np.inf, lengths))
    )


def scaled_kernel(
    choice: KernelChoice, x_scale: Array, y_half: float, length: float, variance: float = 1.0
) -> Kernel:
    """The chosen kernel for scaled points and values, with hyperparameters in physical units.

    A family is given this `length` in half-widths of each column. A ready kernel keeps its own
    lengths. Either gets this `variance`, unless its own is fixed.
    """
    choice = checked_choice(choice)
    make = _NAMED[choice] if isinstance(choice, str) else choice
    kernel = make if isinstance(make, Kernel) else make(length * x_scale[1])
    if not isinstance(kernel, Kernel):
        raise TypeError(f"kernel's function must return a gp.Kernel, got {type(kernel).__name__}")
    if kernel.dims != x_scale.shape[1]:
        raise ValueError(
            f"kernel must have a column for each of the {x_scale.shape[1]} regressors, "
            f"got {kernel.dims}"
        )
    return kernel.rescaled(x_scale, y_half).with_variance(variance)
