"""Prints how well the player's position can be read from a Montezuma run's latent and history.

    launch/local.sh python experiments/gru_saturation.py RUN ...

The figure is the R^2 of a ridge regression on 24 episodes of random play, tested on 8 others.
"""

import sys

import envpool
import jax
import numpy as np

import blade_tpu

ENVS, FITTED, STEPS, WARM_UP = 32, 24, 420, 320
POSITION = [42, 43]  # In the game's RAM.


def random_play() -> list[np.ndarray]:
    """Frames, the actions before them, episodes' starts, and positions, each [T, B, ...]."""
    pool = envpool.make_gymnasium(
        "MontezumaRevenge-v5", num_envs=ENVS, stack_num=1, use_fire_reset=False, seed=0
    )
    pool.reset()
    rows = []
    for action in np.random.default_rng(0).integers(18, size=(STEPS, ENVS)):
        frames, *_, info = pool.step(action)
        first = info["elapsed_step"] == 0
        rows.append((frames[:, 0, :, :, None], action * ~first, first, info["ram"][:, POSITION]))
    return [np.stack(column) for column in zip(*rows[WARM_UP - 20 :], strict=True)]


def r_squared(features: np.ndarray, position: np.ndarray) -> float:
    def parts(x: np.ndarray) -> list[np.ndarray]:
        x = np.float64(x[20:])  # By then the history has filled.
        x = x - x[:, :FITTED].mean((0, 1))
        return [part.reshape(-1, x.shape[-1]) for part in np.split(x, [FITTED], 1)]

    (fit, test), (known, wanted) = parts(features), parts(position)
    square = fit.T @ fit
    ridge = 1e-3 * np.trace(square) / len(square) * np.eye(len(square))
    errors = test @ np.linalg.solve(square + ridge, fit.T @ known) - wanted
    return float(np.mean(1 - np.square(errors).mean(0) / wanted.var(0)))


if __name__ == "__main__":
    *seen, position = random_play()
    for workdir in sys.argv[1:]:
        run = blade_tpu.load(workdir)
        start = np.zeros((ENVS, run.config.history_size), np.float32)
        features = jax.jit(run.learner.agent.unroll)(run.state.params.agent, start, *seen)
        latent, history = np.asarray(features.latent), np.asarray(features.history)
        print(
            f"{workdir}: update {run.step}, latent {r_squared(latent, position):.2f}, history "
            f"{r_squared(history, position):.2f}, saturated {np.mean(abs(history) > 0.99):.0%}"
        )
