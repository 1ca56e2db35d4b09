import errno
import json
from pathlib import Path

import numpy as np
import pytest

import gp_agents
from gp_envs import LoopSpec

FORMATS = Path(__file__).parents[1] / "formats"
SPEC = LoopSpec((0, 1), (0, 1))


@pytest.fixture
def saved(tmp_path):
    gp_agents.BDRGP(SPEC, seed=0).save(tmp_path / "agent")
    return tmp_path / "agent"


def rewrite(path, **changes):
    arrays = dict(np.load(path))
    document = json.loads(arrays["document"].tobytes()) | changes
    arrays["document"] = np.frombuffer(json.dumps(document).encode(), np.uint8)
    with path.open("wb") as file:
        np.savez(file, **arrays)


@pytest.mark.parametrize("path", sorted(FORMATS.glob("*/agent-*.npz")), ids=lambda path: path.stem)
def test_agents_of_each_format_version_continue_as_they_did(path):
    agent = gp_agents.load(path)
    transitions = np.load(path.with_name("transitions.npz"))
    observations, expected = transitions["observations"], transitions[path.stem]
    for obs, next_obs, action in zip(observations, observations[1:], expected, strict=False):
        np.testing.assert_allclose(agent.act(obs), action, atol=1e-4)
        agent.observe(obs, action, 0.0, next_obs)


@pytest.mark.parametrize("folder", sorted(FORMATS.glob("v*")), ids=lambda path: path.name)
def test_models_and_results_of_each_format_version_open(folder):
    simulated = gp_agents.load(folder / "model.npz").simulate(np.full(20, 0.5), [0.0])
    np.testing.assert_allclose(simulated, np.load(folder / "transitions.npz")["model"], atol=1e-8)
    summary = gp_agents.Results.load(folder / "results").summary()
    assert list(summary.agent) == ["bd-rgp", "oracle"] and summary.j1[0] > summary.j1[1] > 0


def test_truncated_and_foreign_files_are_refused(saved):
    whole = saved.read_bytes()
    flipped = whole[:3000] + bytes(200 * [255]) + whole[3200:]
    for content in b"", b"u,y\n1,2\n", whole[: len(whole) // 2], whole[:-9], flipped:
        saved.write_bytes(content)
        with pytest.raises(ValueError, match="not a gp-control file, or is damaged"):
            gp_agents.load(saved)


def test_a_newer_file_is_refused(saved):
    rewrite(saved, version=99)
    with pytest.raises(ValueError, match=r"version 99.*upgrade"):
        gp_agents.load(saved)


def test_loading_executes_nothing(saved, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    np.savez(tmp_path / "pickled.npz", document=np.array([Trap()]))
    rewrite(saved, object=["Path", ["dict", {}]])
    for path in saved, tmp_path / "pickled.npz":
        with pytest.raises(ValueError, match="not a gp-control file"):
            gp_agents.load(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file(saved, monkeypatch, error):
    def fail(file, **arrays):
        file.write(b"half")
        raise error

    before = saved.read_bytes()
    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(type(error)):
        gp_agents.BDRGP(SPEC).save(saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def test_code_is_not_saved(tmp_path):
    with pytest.raises(TypeError, match="function"):
        gp_agents.GPIMC(SPEC, max_variance=lambda y: 1.0).save(tmp_path / "agent.npz")
