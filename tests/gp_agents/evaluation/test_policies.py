import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from gp_agents import evaluate
from gp_agents.baselines.sb3 import VecEnvAdapter
from gp_agents.evaluation.work import EPISODE, derived_seed

PLANT = "GPpH-v0"  # far from zero and from [-1, 1], so that any lost scaling shows


def vector(wrap=lambda env: env):
    return DummyVecEnv([lambda: wrap(gym.make(PLANT))])


def rescaled(env):
    return gym.wrappers.RescaleAction(env, -1.0, 1.0)


def trained(env, algorithm=PPO):
    options = {"n_steps": 16, "n_epochs": 1} if algorithm is PPO else {"buffer_size": 16}
    model = algorithm("MlpPolicy", env, batch_size=16, seed=0, **options).learn(16)
    if algorithm is PPO:
        model.policy.action_net.weight.data *= 30  # so that it answers to what it sees
    return model


def outputs_in_its_own_environment(model, plant):
    """The first scored episode, as Stable-Baselines3 itself would run it."""
    env, outputs = model.env, []
    env.training = False
    env.seed(derived_seed(0, EPISODE, 0))
    obs = env.reset()
    for _ in range(20):
        obs = env.step(model.predict(obs, deterministic=True)[0])[0]
        outputs.append(plant.unwrapped.lanes.obs[0, 0])
    return outputs


def test_models_are_scored_through_what_they_were_trained_under(tmp_path):
    lanes = gym.make_vec(PLANT, 1)
    models = {
        "normalised": trained(VecNormalize(vector(rescaled))),
        "rescaled": trained(rescaled(gym.make(PLANT)), SAC),
        "adapted": trained(VecNormalize(VecEnvAdapter(lanes))),
    }
    for name, model in ("bare", trained(vector())), ("restored", models["normalised"]):
        model.save(tmp_path / name)
    models["normalised"].env.save(tmp_path / "statistics")
    statistics = VecNormalize.load(tmp_path / "statistics", vector(rescaled))
    models["restored"] = PPO.load(tmp_path / "restored", env=statistics)
    models["bare"] = PPO.load(tmp_path / "bare")
    results = evaluate(models, PLANT, runs=1)
    models["bare"].set_env(vector())
    for name, model in models.items():
        plant = lanes if name == "adapted" else model.env.unwrapped.envs[0]
        scored = results.trajectories[PLANT, name]["y"][0, :20, 0]
        np.testing.assert_allclose(scored, outputs_in_its_own_environment(model, plant), rtol=1e-5)
    assert list(results.summary().training_samples) == [16] * 5


@pytest.mark.parametrize(
    ("algorithm", "env", "given", "cause"),
    [
        (PPO, lambda: VecNormalize(vector()), None, "lost its statistics"),
        (SAC, lambda: VecNormalize(vector()), None, "lost its statistics"),
        (PPO, lambda: VecNormalize(vector()), vector(), "lost its statistics"),
        (SAC, lambda: vector(rescaled), None, "RescaleAction"),
        (PPO, lambda: VecEnvAdapter(gym.make_vec(PLANT, 1)), None, "VecEnvAdapter"),
    ],
)
def test_a_model_that_lost_its_wrappers_is_refused(tmp_path, algorithm, env, given, cause):
    trained(env(), algorithm).save(tmp_path / "model")
    with pytest.raises(ValueError, match=rf"'mine'.*{cause}.*load\(path, env="):
        evaluate({"mine": algorithm.load(tmp_path / "model", env=given)}, PLANT)


@pytest.mark.parametrize(
    ("env", "name"),
    [
        (VecFrameStack(vector(), 2), "VecFrameStack"),
        (vector(lambda env: gym.wrappers.DelayObservation(env, 1)), "DelayObservation"),
    ],
)
def test_a_wrapper_with_memory_is_refused_by_name(env, name):
    with pytest.raises(ValueError, match=name):
        evaluate(trained(env), PLANT)
