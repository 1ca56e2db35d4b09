"""Plants from python-control systems."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gp_envs.checks import Array, sized
from gp_envs.custom.equations import Simulation, parameter_names
from gp_envs.env import TrackingEnv
from gp_envs.spec import LoopSpec

_ROUNDING = 1e-10  # a smaller share of a quantity is taken for rounding error


def from_control(system: Any, spec: LoopSpec, *, x0: Any = None, **options: Any) -> TrackingEnv:
    """A python-control system without direct feedthrough: linear or not, continuous or discrete.

    Time starts at zero in each episode. `parameters=` sets entries of the system's `params`.
    If the spec has disturbances, they are the system's last inputs.
    """
    import control

    if not isinstance(system, control.TransferFunction | control.NonlinearIOSystem):
        raise TypeError(
            f"expected a tf, ss or nlsys of python-control, got {type(system).__name__}"
        )
    if (system.ninputs, system.noutputs) != (spec.n_u + spec.n_d, spec.n_y):
        disturbances = f", {spec.n_d} disturbances" * bool(spec.n_d)
        raise ValueError(
            f"the spec has {spec.n_u} inputs{disturbances} and {spec.n_y} outputs, "
            f"the system {system.ninputs} and {system.noutputs}"
        )
    if isinstance(system, control.TransferFunction):
        system = _realised(system)
    x = np.zeros(system.nstates or 0) if x0 is None else sized("x0", x0, system.nstates)
    for u in spec.u_scale[0] + np.kron([[1], [-1]], np.diag(spec.u_scale[1])):
        _System(system, spec).output(0.0, x, u, {})  # one input at a time, so that none cancel

    if system.dt is None:
        raise ValueError(
            "the system has dt=None, so it could be continuous or discrete: build it with dt=0 "
            f"or dt={spec.dt}"
        )
    continuous, linear = system.isctime(), isinstance(system, control.StateSpace)
    if not continuous and system.dt is not True and not np.isclose(system.dt, spec.dt, atol=0):
        raise ValueError(f"the spec has dt = {spec.dt}, the system {system.dt}")
    if continuous and linear:
        system, continuous = system.sample(spec.dt), False  # exact under a held input

    names = parameter_names(spec, options)
    known = [*spec.d_names, *({} if linear else system.params)]
    if unknown := set(names) - set(known):
        listed = ", ".join(known) or "none"
        raise ValueError(f"unknown parameter {min(unknown)!r}; the system's params are: {listed}")
    simulation = Simulation(_System(system, spec), spec, x, names, continuous, clocked=not linear)
    return simulation.environment(options)


@dataclass(frozen=True)
class _System:
    """A python-control system as `Equations`."""

    system: Any
    spec: LoopSpec

    def dynamics(self, t: float, x: Array, u: Array, parameters: dict[str, float]) -> Any:
        return self.system.dynamics(t, x.copy(), *self._arguments(u, parameters))

    def _arguments(self, u: Array, parameters: dict[str, float]) -> tuple[Array, Any]:
        """The system's inputs, and its params."""
        params, spec = dict(parameters), self.spec
        d = [params.pop(*pair) for pair in zip(spec.d_names, spec.d_scale[0], strict=True)]
        return np.append(u, d), params or None

    def output(self, t: float, x: Array, u: Array | None, parameters: dict[str, float]) -> Any:
        """Feedthrough may show only in some states of a nonlinear system, so each is checked."""
        y = self.system.output(t, x.copy(), *self._arguments(self.spec.u_scale[0], parameters))
        if u is not None:
            change = self.system.output(t, x.copy(), *self._arguments(u, parameters)) - y
            if np.any(np.abs(change) > _ROUNDING * (self.spec.y_scale[1] + np.abs(y))):
                raise ValueError(
                    "the system has direct feedthrough, but u[k] may act only from y[k+1] on"
                )
        return y


def _realised(transfer: Any) -> Any:
    """A state-space form, with states for each entry. python-control needs Slycot for this."""
    import control

    if transfer.issiso():
        return transfer.to_ss()
    n_y, n_u = transfer.noutputs, transfer.ninputs
    entries = control.append(*(transfer[i, j].to_ss() for i in range(n_y) for j in range(n_u)))
    spread, gather = np.tile(np.eye(n_u), (n_y, 1)), np.kron(np.eye(n_y), np.ones(n_u))
    a, b, c = entries.A, entries.B @ spread, gather @ entries.C
    poles = np.linalg.eigvals(a)
    if np.any(poles.real > 0 if transfer.isctime() else np.abs(poles) > 1):
        # Entries that share an unstable pole each have a copy, and no input could hold them all.
        a, b, c = _reachable_part(a, b, c)
        a, c, b = (matrix.T for matrix in _reachable_part(a.T, c.T, b.T))
    return control.ss(a, b, c, gather @ entries.D @ spread, transfer.dt)


def _reachable_part(a: Array, b: Array, c: Array) -> tuple[Array, Array, Array]:
    """The system on an orthonormal basis of the states that its inputs can reach."""
    basis, candidates = np.zeros((len(a), 0)), list(b.T)
    while candidates:
        new = candidate = candidates.pop(0)
        for _ in range(2):  # once leaves too much rounding error
            new = new - basis @ (basis.T @ new)
        if np.linalg.norm(new) > _ROUNDING * np.linalg.norm(candidate):
            basis = np.column_stack([basis, new / np.linalg.norm(new)])
            candidates.append(a @ basis[:, -1])
    return basis.T @ a @ basis, basis.T @ b, c @ basis
