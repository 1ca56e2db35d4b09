"""`rehearse`: a copy of the agent takes over each plant at rest, and meets the same events."""

import copy
from itertools import pairwise
from typing import Any

import numpy as np

from gp_agents.baselines.tuning.credible import credible
from gp_agents.controllers.agent import Agent
from gp_agents.controllers.goal import checked_limits
from gp_agents.evaluation.rehearsal.plants import Case, StandIn, cases
from gp_agents.evaluation.rehearsal.results import Rehearsal
from gp_agents.evaluation.rehearsal.scenario import Scenario, Stage
from gp_agents.evaluation.rehearsal.verdicts import Judge, Run, Verdict
from gp_agents.evaluation.rollout import cause
from gp_agents.evaluation.work import simulating
from gp_agents.identification.model import Model
from gp_agents.scale import unscaled
from gp_agents.threads import one_thread
from gp_envs.checks import Array, non_negative, per_channel, whole
from gp_envs.observations import ObservationBuilder
from gp_envs.spec import MAX_DELAY

_DELAY_SHARE, _LEAST_DELAY = 0.25, 0.5  # of the apparent dead time, and in samples
_DEAD_TIMES = 12  # between events, which shows a cycle of four dead times in the second half
_SHORTEST, _LONGEST = 60, 100_000  # samples between events
_PATIENCE = 4  # the hold may grow to this many times its first value, or to twice the plant's own
_MOST_PATIENCE = 4000  # samples, beyond which a longer hold must be asked for
_FAR = 20.0  # half-ranges from the operating point, at which an output has diverged
_MOST_DRAWS = 1000


@one_thread
def rehearse(
    agent: Agent,
    model: Model | None = None,
    *,
    setpoints: Any = None,
    y_limits: Any = None,
    u: Any = None,
    y: Any = None,
    d: Any = None,
    gain_error: float = 0.25,
    delay_error: Any = None,
    draws: int = 4,
    noise_std: Any = None,
    hold: int | None = None,
    seed: int = 0,
) -> Rehearsal:
    """Run copies of an agent on plants that differ from a model, and report the worst.

    Args:
        model: What is known of the plant; the agent's own model if None.
        setpoints: Levels to step to in turn; by default one above and one below the start.
        y_limits: (low, high) that the outputs must keep; the agent's own if None.
        u: The inputs at the starting point; or `y`, and `d`, as in `Model.summary`.
        gain_error: The gain is multiplied and divided by one plus this.
        delay_error: Added to and taken from the dead time, in the unit of `dt`. By default it is
            a quarter of the apparent dead time, and at least half a sample.
        draws: How many plants to draw from the model's uncertainty.
        noise_std: The deviation of each sensor's noise; that of the log if None.
        hold: Samples between events; by default, twice what the loop needs on the model.
        seed: Draws the plants and the noise.
    """
    if not isinstance(agent, Agent):
        raise ValueError(f"rehearse takes an agent and then a model, got a {type(agent).__name__}")
    model = getattr(agent, "model", None) if model is None else model
    if not isinstance(model, Model):
        raise ValueError(f"give the plant's model: rehearse({type(agent).__name__}(...), model)")
    spec, seed = agent.spec, whole("seed", seed, 0, 2**63 - 1)
    model.check_fits(spec)
    y_limits = getattr(agent, "y_limits", None) if y_limits is None else y_limits
    limits = checked_limits((None, None) if y_limits is None else y_limits, spec.n_y)
    assert limits is not None
    scenario = Scenario.at(model, spec, limits, model.resting_inputs(u, d), y)
    noise = scenario.sensor_noise() if noise_std is None else noise_std
    player = _Player(agent, scenario, setpoints, _sizes("noise_std", noise, spec.n_y), seed)

    dead_times, settling = scenario.times()
    delays = np.maximum(_DELAY_SHARE * dead_times, _LEAST_DELAY)
    if delay_error is not None:
        delays[: spec.n_u] = _sizes("delay_error", delay_error, spec.n_u) / spec.dt
        if delays.max() > MAX_DELAY:
            raise ValueError(f"delay_error must be at most {MAX_DELAY} samples, got {delay_error}")
    delays[spec.n_u :] = 0.0
    gain_error = non_negative("gain_error", gain_error)
    doubted, notes = credible(model, scenario.rest)
    own, *others = cases(doubted, gain_error, delays, whole("draws", draws, 0, _MOST_DRAWS), seed)

    if hold is None:
        hold = max(_SHORTEST, int(_DEAD_TIMES * (dead_times + delays)[: spec.n_u].max()))
        longest = min(max(_PATIENCE * hold, 2 * settling), _MOST_PATIENCE)
    else:
        hold = longest = whole("hold", hold, 8, _LONGEST)
    first = player.run(own, hold)
    while first and hold < longest and player.needs_longer(first):
        hold = min(2 * hold, longest)
        first = player.run(own, hold)
    if first is None:
        raise ValueError("found no steady state of the model at the operating point")
    runs = {case.name: player.run(case, hold) for case in others}
    restless = (name for name, run in runs.items() if run is None)
    notes += [f"There is no steady state of {name} here, so it was left out." for name in restless]
    return Rehearsal(
        runs=(first, *filter(None, runs.values())),
        spec=spec,
        limits=limits,
        hold=hold,
        gain_error=gain_error,
        delay_error=spec.dt * delays[: spec.n_u],
        notes=tuple(notes),
    )


def _sizes(name: str, given: Any, channels: int) -> Array:
    return np.array([non_negative(name, x) for x in per_channel(name, given, channels).tolist()])


class _Player:
    """Takes an agent through a scenario's stages, on one plant after another."""

    def __init__(
        self, agent: Agent, scenario: Scenario, setpoints: Any, noise_std: Array, seed: int
    ) -> None:
        self._agent, self._scenario, self._noise_std, self._seed = agent, scenario, noise_std, seed
        self._stages = scenario.stages(setpoints)
        self._judge = Judge(scenario, self._stages, noise_std)

    def needs_longer(self, run: Run) -> bool:
        ended_early = run.verdict in (Verdict.DIVERGES, Verdict.RAISES)
        return not (ended_early or self._judge.settles_early(run.u, run.y))

    def run(self, case: Case, hold: int) -> Run | None:
        """None if the case cannot start at rest."""
        spec, plant = self._scenario.spec, StandIn(self._scenario.model, case, self._scenario.rest)
        if not plant.rests:
            return None
        r = np.repeat([stage.setpoint for stage in self._stages], hold, axis=0)
        u, y = np.full((len(r), spec.n_u), np.nan), np.full((len(r), spec.n_y), np.nan)
        agent = copy.deepcopy(self._agent)
        try:
            with simulating():
                failure = self._drive(agent, plant, hold, u, y)
        except Exception as error:
            failure = Verdict.RAISES, cause(error)
        return Run(case.name, *(failure or self._judge.verdict(u, y)), u, y, r)

    def _drive(
        self, agent: Agent, plant: StandIn, hold: int, u: Array, y: Array
    ) -> tuple[Verdict, str] | None:
        """Fills in `u` and `y`, as far as the run goes."""
        spec, model = self._scenario.spec, self._scenario.model
        running, d, start = self._scenario.levels(self._scenario.rest)
        sensor_ends = np.array([model.sensors["floor"], model.sensors["ceiling"]])
        floor, ceiling = unscaled(sensor_ends, model.y_scale)
        far = _FAR * np.maximum(model.y_scale[1], spec.y_scale[1])
        history, rng = ObservationBuilder(spec), np.random.default_rng(self._seed)

        def shown(stage: Stage, outputs: Array, applied: Array) -> tuple[Any, ...]:
            measured = np.clip(rng.normal(outputs, self._noise_std), floor, ceiling)
            setpoint = stage.setpoint if spec.n_tracked else None
            return measured, setpoint, applied, stage.disturbance if spec.n_d else None

        # An agent takes over gently, so the first step comes a sample later.
        stages = [stage for stage in self._stages for _ in range(hold)]
        at_rest = stages[0]._replace(setpoint=start[list(spec.tracked)], disturbance=d)
        agent.reset(applied=running)
        before = history.reset(*shown(at_rest, start, running))
        obs = history.step(*shown(stages[0], start, running))
        agent.observe(before, running, 0.0, obs)
        for k, (stage, following) in enumerate(pairwise([*stages, stages[-1]])):
            u[k] = action = agent.act(obs)
            outputs = plant.step(np.append(action + stage.load, stage.disturbance))
            if not np.all(np.abs(outputs - start) < far):
                return Verdict.DIVERGES, f"after {stage.name}"
            y[k] = outputs
            before, obs = obs, history.step(*shown(following, outputs, action))
            agent.observe(before, action, 0.0, obs)
        return None
