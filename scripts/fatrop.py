"""GP-MPC beside CasADi with Fatrop, compiled to C, on the reactor: python scripts/fatrop.py

The peer has the exact equations and the true state, learns nothing, and is timed in its solver
alone. GP-MPC has 300 samples and noisy readings, goes on learning, and is timed through `act` and
`observe`. It needs casadi and a C compiler.
"""

from timing import heading, versus  # isort: skip

import tempfile
from contextlib import chdir
from time import perf_counter
from typing import Any

import casadi
import numpy as np

from gp_agents import GPMPC, rollout
from gp_envs import TrackingEnv

HORIZON, SUBSTEPS, TOLERANCE = 20, 2, 1e-4
SEEDS = range(5000, 5020)


def _rates(x: Any, coolant: Any) -> Any:
    reaction = 7.2e10 * casadi.exp(-8750 / x[1]) * x[0]
    heating = 350 - x[1] + 5e4 * reaction / 239 + 5e4 * (coolant - x[1]) / 23_900
    return casadi.vertcat(1 - x[0] - reaction, heating)


def _sample(x: Any, coolant: Any, dt: float) -> Any:
    h = dt / SUBSTEPS
    for _ in range(SUBSTEPS):
        k1 = _rates(x, coolant)
        k2 = _rates(x + h / 2 * k1, coolant)
        k3 = _rates(x + h / 2 * k2, coolant)
        x = x + h / 6 * (k1 + 2 * k2 + 2 * k3 + _rates(x + h * k3, coolant))
    return x


def solver(env: TrackingEnv) -> Any:
    """Multiple shooting in scaled variables, ordered stage by stage as Fatrop needs."""
    spec = env.loop_spec
    (y_middle, y_half), (u_middle, u_half) = spec.y_scale, spec.u_scale[:, 0]
    start, reference = casadi.SX.sym("start", 2), casadi.SX.sym("reference", HORIZON)
    x = casadi.SX.sym("x", 2)
    variables, gaps, cost = [x], [], casadi.SX(0)
    for k in range(HORIZON):
        u, after = casadi.SX.sym("u"), casadi.SX.sym("x", 2)
        reached = _sample(y_middle + y_half * x, u_middle + u_half * u, spec.dt)
        gaps += [after - (reached - y_middle) / y_half] + ([x - start] if k == 0 else [])
        cost += (after[0] - reference[k]) ** 2
        variables, x = [*variables, u, after], after
    problem = {
        "x": casadi.vertcat(*variables),
        "p": casadi.vertcat(start, reference),
        "f": cost,
        "g": casadi.vertcat(*gaps),
    }
    options: dict[str, Any] = {
        "structure_detection": "auto",
        "equality": [True] * (2 * HORIZON + 2),
        "jit": True,
        "compiler": "shell",
        "jit_cleanup": False,
        "jit_options": {"flags": ["-O3", "-march=native"], "cleanup": False},
        "print_time": False,
        "fatrop": {"print_level": 0, "tol": TOLERANCE, "mu_init": TOLERANCE},
    }
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        return casadi.nlpsol("nmpc", "fatrop", problem, options)


def peer_episode(env: TrackingEnv, solve: Any, seed: int) -> tuple[float, float]:
    """The mean time in the solver alone, warm-started from its last plan, and J1."""
    spec, (obs, _) = env.loop_spec, env.reset(seed=seed)
    (y_middle, y_half), (u_middle, u_half) = spec.y_scale, spec.u_scale[:, 0]
    bounds = np.append(np.tile([np.inf, np.inf, 1.0], HORIZON), [np.inf, np.inf])
    fixed = {"lbx": casadi.DM(-bounds), "ubx": casadi.DM(bounds), "lbg": 0, "ubg": 0}
    guess, times, cost = np.zeros(len(bounds)), [], 0.0
    for _ in range(env.task.steps):
        state = (env.lanes.state[0] - y_middle) / y_half
        known = np.append(state, (obs[spec.past_size :] - y_middle[0]) / y_half[0])
        arguments = {"x0": casadi.DM(guess), "p": casadi.DM(known), **fixed}
        began = perf_counter()
        solution = solve.call(arguments)
        times.append(perf_counter() - began)
        plan = solution["x"].full().ravel()
        guess = np.append(plan[3:], plan[-3:])
        obs, reward, *_ = env.step(np.array([u_middle + u_half * plan[2]]))
        cost -= reward
    return float(np.mean(times)), cost / len(times)


def our_episode(env: TrackingEnv, seed: int) -> tuple[float, float]:
    """The mean time of a step of a newly trained agent, and J1."""
    agent = GPMPC(env, horizon=HORIZON, seed=seed)
    agent.learn(TrackingEnv(env.task.for_training()), 300)
    run = rollout(env, agent, seed)
    if run.failure:
        raise RuntimeError(f"GP-MPC failed on seed {seed}: {run.failure}")
    return float(run.seconds.mean()), run.criterion()


def main() -> None:
    env = TrackingEnv("GPCSTR-v0", preview=HORIZON)
    solve = solver(env)
    # They take turns, so that a busy spell of the machine slows both.
    found = np.array([[our_episode(env, seed), peer_episode(env, solve, seed)] for seed in SEEDS])
    ours, theirs = np.median(found[:, :, 0], axis=0)
    heading("Work", "Ours", "Peer", "Theirs", "Theirs / ours", "Target")
    versus(f"GP-MPC step, horizon {HORIZON}", ours, "CasADi with Fatrop", theirs, "2.5")
    our_j1, their_j1 = found[:, :, 1].mean(axis=0)
    print(f"\nJ₁ over {len(SEEDS)} episodes: GP-MPC {our_j1:.3g}, Fatrop {their_j1:.3g}")


if __name__ == "__main__":
    main()
