"""Files of kinds that `test_storage` lacks, made by the release that wrote format 1."""

from pathlib import Path

import numpy as np
import pytest

import gp_agents

FOLDER = Path(__file__).parents[2] / "formats" / "v1" / "more"
EXPECTED = dict(np.load(FOLDER / "expected.npz"))


def samples(kind):
    return [path.stem for path in sorted(FOLDER.glob(f"{kind}-*.npz"))]


# The release stopped the first one's search short of the optimum, and excited with the second.
REPLANNED = ["agent-gp-mpc-limits", "agent-gp-mpc-no-model"]


def test_a_plan_goes_on_to_the_saved_limit_of_65():
    agent = gp_agents.load(FOLDER / "agent-gp-mpc-limits.npz")
    observations = EXPECTED["agent-gp-mpc-limits.observations"]
    for k, action in enumerate(EXPECTED["agent-gp-mpc-limits"]):
        agent.act(observations[k])
        assert agent.decision.feasible
        assert 64.5 < agent.decision.prediction[-1, 0] < 65
        agent.observe(observations[k], action, 0.0, observations[k + 1])


def test_an_agent_with_no_model_keeps_its_log():
    path = FOLDER / "agent-gp-mpc-no-model.npz"
    agent = gp_agents.load(path)
    log = agent._commissioning.log
    assert len(log) and any(
        np.array_equal(log, old, equal_nan=True) for old in np.load(path).values()
    )
    assert agent.act(EXPECTED["agent-gp-mpc-no-model.observations"][0]) in agent.spec.action_space


@pytest.mark.parametrize("name", [name for name in samples("agent") if name not in REPLANNED])
def test_an_agent_continues_as_it_did_and_is_saved_anew(name, tmp_path):
    gp_agents.load(FOLDER / f"{name}.npz").save(tmp_path / "agent")
    observations = EXPECTED[f"{name}.observations"]
    for agent in map(gp_agents.load, [FOLDER / f"{name}.npz", tmp_path / "agent"]):
        # Two planners agree only to their tolerances, and a curved model's default filter differs.
        share = 1e-4 if "mpc" in name or name == "agent-gp-imc-adapt" else 1e-6
        tolerance = share * agent.spec.u_scale[1].max()
        for k, action in enumerate(EXPECTED[name]):
            np.testing.assert_allclose(agent.act(observations[k]), action, atol=tolerance, rtol=0)
            agent.observe(observations[k], action, 0.0, observations[k + 1])


@pytest.mark.parametrize("name", samples("model"))
def test_a_model_simulates_and_predicts_as_it_did(name):
    model = gp_agents.load(FOLDER / f"{name}.npz")
    u, y = EXPECTED[f"{name}.u"], EXPECTED[f"{name}.y"]
    found = model.simulate(u, y[:8]), *model.predict(u, y)
    np.testing.assert_allclose(found, EXPECTED[name], atol=1e-6 * np.ptp(y))
