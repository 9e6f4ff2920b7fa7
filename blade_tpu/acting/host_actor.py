"""Plays a group of host environments, with batched inference on one device."""

import threading
import time
from concurrent import futures
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from blade_tpu.acting import seeds
from blade_tpu.acting.actor import Actor, ActorState, Percept, random_words
from blade_tpu.types import Array, Batch, TimeStep, Tree


class Inference:
    """The compiled steps, which all groups share.

    A sequence is written into buffers on the device, so only actions come back to the host.
    """

    def __init__(self, actor: Actor) -> None:
        self.actor = actor
        self.step = jax.jit(self._step, donate_argnums=(1, 2))
        self.finish = jax.jit(self._finish, donate_argnums=1)
        self.blank = jax.jit(self._blank, static_argnums=1)

    def _blank(self, state: ActorState, length: int) -> Tree:
        spec, count = self.actor.agent.spec, len(state.clock)
        percepts = Percept(
            spec.blank(length + 1, count),
            spec.actions.noops(length + 1, count),
        )
        logits = jnp.zeros((length, count, spec.actions.num_parameters))
        return jnp.int32(0), percepts, logits, jnp.copy(state.history)

    def _step(
        self, params: Tree, state: ActorState, buffers: Tree, observation: Array, first: Array
    ) -> tuple[ActorState, Tree]:
        words = random_words(state, state.clock)
        state, percept, logits = self.actor.act(params, state, observation, first, words)
        index, *records, history = buffers
        written = jax.tree.map(lambda old, new: old.at[index].set(new), records, [percept, logits])
        return state, (index + 1, *written, history)

    def _finish(
        self, state: ActorState, percepts: Percept, observation: Array, first: Array
    ) -> Percept:
        percept, _ = self.actor.perceive(state, observation, first)
        return jax.tree.map(lambda old, new: old.at[-1].set(new), percepts, percept)


class HostActor:
    """One group. `env_seconds` and `inference_seconds` say where its time went."""

    def __init__(
        self,
        inference: Inference,
        device: Any,
        env_ids: np.ndarray,
        purpose: seeds.Purpose,
        step: int,
        render: bool = False,
    ) -> None:
        config = inference.actor.config
        self._inference, self.device, self._env_ids = inference, device, env_ids
        self._envs = config.family(
            config, seeds.env_seeds(config.seed, purpose, step, env_ids), render
        )
        try:
            self._timestep = self._envs.reset()
        except BaseException:
            self._envs.close()
            raise
        keys = seeds.keys(config.seed, purpose, step, env_ids)
        self._state = jax.device_put(inference.actor.initial_state(jnp.asarray(keys)), device)
        self._actions = inference.actor.actions
        self.env_seconds = self.inference_seconds = 0.0

    def unroll(
        self,
        params: Tree,
        length: int,
        stop: threading.Event | None = None,
        screens: list[np.ndarray] | None = None,
    ) -> Batch:
        """Takes `length` steps with `params`, which are on this actor's device.

        Args:
            params: The agent's.
            length: T.
            stop: Once set, the sequence is abandoned with `CancelledError`.
            screens: Gets the first environment's colour frame before each step.
        """
        buffers = jax.device_put(self._inference.blank(self._state, length), self.device)
        now = self._timestep
        steps: list[TimeStep] = [now.replace(observation=None)]
        for _ in range(length):
            if stop is not None and stop.is_set():
                raise futures.CancelledError
            if screens is not None:
                screens.append(np.array(self._envs.render()))  # It may reuse its array.
            started = time.perf_counter()
            self._state, buffers = self._inference.step(
                params, self._state, buffers, now.observation, now.first
            )
            actions = np.array(self._state.executed)
            inferred = time.perf_counter()
            self._timestep = now = self._envs.step(self._actions.to_env(actions))
            self.inference_seconds += inferred - started
            self.env_seconds += time.perf_counter() - inferred
            steps.append(now.replace(observation=None))
        _, percepts, logits, history = buffers
        percepts = self._inference.finish(self._state, percepts, now.observation, now.first)
        stacked = jax.tree.map(lambda *rows: np.stack(rows), *steps)
        return Batch(
            steps=stacked.replace(observation=percepts.observation),
            previous_action=percepts.previous_action,
            logits=logits,
            history=history,
            env_id=self._env_ids,
        )

    def close(self) -> None:
        self._envs.close()
