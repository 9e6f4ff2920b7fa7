"""An episode's rewards, and its film."""

import imageio_ffmpeg
import jax
import numpy as np
import pytest

from blade_tpu.analysis import video
from blade_tpu.envs import catalog
from blade_tpu.errors import RunError
from blade_tpu.trained.run import Moment, TrainedRun
from tests.support import assert_close, learner_and_state, tiny

PICTURE = np.zeros((5, 5, 3), np.uint8)


def trusted(state):
    """A regression in which the actions explain some of each latent."""
    regression = state.explorer.regression
    width, size = regression.halves.shape[-1], regression.latent_size
    covariance = np.eye(width) + 0.3 * (np.eye(width, k=size) + np.eye(width, k=-size))
    return regression.replace(halves=np.float32([covariance] * 2), weight=np.float32(1))


@pytest.mark.parametrize("memory", [0, 64])
def test_an_episode_has_the_rewards_of_one_unbroken_sequence(memory):
    config = tiny(method="byol_explore", episode_steps=22, episodic_memory=memory)
    learner, state = learner_and_state(config, catalog.spec(config))
    if memory:  # Without trust in its regression, damping is off.
        state = state.replace(explorer=state.explorer.replace(regression=trusted(state)))
    run = TrainedRun(learner, state)
    sequences = run.evaluator.sequences(run.state.target_params, 1, run.step)
    batches = [jax.device_get(next(sequences)) for _ in range(4)]
    observations = np.concatenate([batch.steps.observation[:-1] for batch in batches])[:23]
    actions = np.concatenate([batch.action for batch in batches])[:22]
    moments = list(run.episode())
    assert [moment.action for moment in moments] == actions[:, 0].tolist()
    rewards = np.array([moment.reward for moment in moments])
    assert_close(rewards, run.score(observations, actions)[:, 0], 1e-3)


def moments(count, fails=False):
    for step in range(count):
        yield Moment(PICTURE, PICTURE, np.linspace(-1, 1, 12), step - 1.0, 0)
    if fails:
        raise RunError("The environment crashed.")


@pytest.mark.parametrize("cause", ["episode", "ffmpeg"])
def test_a_failure_leaves_no_file_and_spares_the_old_one(tmp_path, monkeypatch, cause):
    old = tmp_path / "old.mp4"
    video.write(old, moments(3))
    content = old.read_bytes()
    assert imageio_ffmpeg.count_frames_and_secs(old)[0] == 3
    if cause == "ffmpeg":
        monkeypatch.setattr(imageio_ffmpeg, "get_ffmpeg_exe", lambda: "false")
    for path in (old, tmp_path / "new.mp4"):
        with pytest.raises(RunError):
            video.write(path, moments(5, fails=cause == "episode"))
    assert (list(tmp_path.iterdir()), old.read_bytes()) == ([old], content)
