"""The one learner step that serves every method, environment and device count."""

import jax
import jax.numpy as jnp
import optax
import rlax
from flax import struct

from blade_tpu.explorers.damping import Damped
from blade_tpu.explorers.method import Method, initial_memory
from blade_tpu.learning import mixing, replay, rewards, values, vmpo
from blade_tpu.learning.report import Report, report
from blade_tpu.networks import inputs
from blade_tpu.networks.agent import Agent
from blade_tpu.spaces.observations import map_parts
from blade_tpu.types import (
    AXIS,
    Array,
    Batch,
    Curiosity,
    Episodes,
    Features,
    Scalars,
    Tree,
)


class Params(struct.PyTreeNode):
    """Everything that Adam trains."""

    agent: Tree
    value_layer: Tree
    explorer: Tree
    multipliers: vmpo.Multipliers


class LearnerState(struct.PyTreeNode):
    """The same on every device.

    Attributes:
        params: The online parameters.
        optimiser: Adam's state.
        target_params: V-MPO's periodic copy of `params.agent`, with its `statistics`. It acts.
        statistics: What the encoders standardise their inputs by, if anything.
        explorer: Untrained state, such as the EMA encoder or RND's fixed network.
        reward_moments: The `extrinsic` and `intrinsic` normalisers.
        mix: The state of an adaptive mixing weight, or None for a fixed one.
        popart: Statistics of the returns.
        key: With `step` and an environment's id, it gives a sequence its noise.
        step: Updates done.
    """

    params: Params
    optimiser: optax.OptState
    target_params: Tree
    statistics: Tree
    explorer: Tree
    reward_moments: dict[str, rewards.Moments]
    mix: mixing.Mixing | None
    popart: rlax.PopArtState
    key: Array
    step: Array


class Memories(struct.PyTreeNode):
    """What the environments of a batch remember. Each device has the rows of its own sequences.

    Attributes:
        rows: The method's, [B, ...].
        restart: Whether a life was lost just before the next sequence, which cannot see it, [B].
        recent: What further passes learn from, if there are any.
    """

    rows: Tree
    restart: Array
    recent: replay.Replay | None = None


class Learner:
    """Pure functions. All but `init` run on each device, under `AXIS`."""

    def __init__(self, agent: Agent) -> None:
        self.agent, self.config = agent, agent.config
        self.explorer = self._explorer_of(agent)
        self._standardises = self.config.inputs == "standardised" and not agent.spec.centred
        self._optimiser = optax.adam(self.config.learning_rate)

    def _explorer_of(self, agent: Agent) -> Method:
        method = self.config.components["method"](agent)
        return Damped(agent, method) if self.config.episodic_memory else method

    def initial_memories(self, count: int, training: bool = True) -> Memories | None:
        memory, config = initial_memory(self.explorer), self.config
        replays = training and config.passes > 1
        if memory is None and not replays:
            return None
        rows = jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *jnp.shape(x))), memory)
        recent = replay.empty(config, self.agent.spec, count) if replays else None
        return Memories(rows, jnp.zeros(count, bool), recent)

    def init(self, key: Array, statistics: Tree = None) -> LearnerState:
        """`statistics` are measured, for a spec that is centred. Without them they are blank."""
        spec = self.agent.spec
        if spec.centred:
            statistics = statistics or inputs.initial(spec.main).replace(batches=None)
        elif self._standardises:
            statistics = map_parts(inputs.initial, spec.parts)
        agent_key, explorer_key, noise_key = jax.random.split(key, 3)
        agent = self.agent.init(agent_key)
        explorer_params, explorer_state = self.explorer.init(explorer_key, agent["encoder"])
        multipliers = vmpo.Multipliers.initial(self.config, spec.actions.is_continuous)
        params = Params(agent, values.initial_layer(self.config), explorer_params, multipliers)
        return LearnerState(
            params=params,
            optimiser=self._optimiser.init(params),
            target_params=agent | {"statistics": statistics},
            statistics=statistics,
            explorer=explorer_state,
            reward_moments=rewards.initial_moments(self.config),
            mix=mixing.Mixing.initial() if self.config.mixing_rule == "adaptive" else None,
            popart=values.initial_popart(),
            key=noise_key,
            step=jnp.int32(0),
        )

    def curiosity(
        self,
        params: Params,
        state: LearnerState,
        batch: Batch,
        memories: Memories | None = None,
        training: bool = True,
    ) -> tuple[Features, Curiosity]:
        """Runs the agent and the explorer. The reward is 0 across resets, and has no gradient.

        Without `memories` nothing is remembered. The result's `memory` is the next `Memories`.
        """
        steps, agent = batch.steps, self.agent.seeing(state.statistics)
        explorer = self.explorer if state.statistics is None else self._explorer_of(agent)
        features = agent.unroll(
            params.agent, batch.history, steps.observation, batch.previous_action, steps.first
        ).replace(training=training)
        if memories := memories or self.initial_memories(len(batch.env_id), training=False):
            restarts = steps.first | jnp.concatenate([memories.restart[None], steps.terminal[:-1]])
            episodes = Episodes(initial_memory(explorer), memories.rows, restarts)
            features = features.replace(episodes=episodes)
        keys = _keys(jax.random.fold_in(state.key, state.step), batch.env_id)
        result = explorer.loss_and_reward(params.explorer, state.explorer, keys, batch, features)
        if result.reward.shape != batch.valid.shape:
            raise ValueError(
                f"The explorer's reward has shape {result.reward.shape}. "
                f"It must be [T, B] = {batch.valid.shape}."
            )
        if memories:
            if result.memory is None and memories.rows is not None:
                raise ValueError("A method with an initial_memory must return Curiosity.memory.")
            rows = jax.lax.stop_gradient(result.memory)
            memories = memories.replace(rows=rows, restart=restarts[-1])
        reward = jnp.where(batch.valid, jax.lax.stop_gradient(result.reward), 0)
        return features, result.replace(reward=reward, memory=memories)

    def loss(
        self,
        params: Params,
        state: LearnerState,
        batch: Batch,
        memories: Memories | None = None,
        intrinsic: Array | None = None,
    ) -> tuple[Array, tuple[LearnerState, Scalars, Curiosity]]:
        """Returns this device's loss, with the new statistics, metrics and curiosity.

        A batch that is replayed brings its `intrinsic` rewards, [T, B].
        """
        config, valid = self.config, batch.valid
        features, curiosity = self.curiosity(params, state, batch, memories)
        intrinsic = curiosity.reward if intrinsic is None else intrinsic
        raw = {"extrinsic": batch.steps.reward[1:], "intrinsic": intrinsic}
        mix, factor = state.mix, 1 if state.mix is None else state.mix.factor
        reward, moments, reward_metrics = rewards.mix(
            config, state.reward_moments, raw, valid, factor, batch.steps.terminal[1:]
        )
        if mix is not None:
            reward_metrics["intrinsic_weight"] = config.intrinsic_weight * mix.factor
            mix = mixing.updated(mix, reward_metrics["extrinsic_reward_raw"])

        hidden = self.agent.value_hidden(params.agent, features.history)
        old_value = values.normalised_value(params.value_layer, hidden)
        returns = values.lambda_returns(
            config, reward, values.unnormalise(state.popart, old_value), batch.steps
        )
        popart = values.updated_popart(config, state.popart, returns, valid, state.step)
        # PopArt rescales the layer first, so its gradient is taken at the rescaled weights.
        rescaled = jax.lax.stop_gradient(rlax.pop(params.value_layer, state.popart, popart))
        layer = jax.tree.map(
            lambda new, old: new + (old - jax.lax.stop_gradient(old)), rescaled, params.value_layer
        )
        advantage = values.normalise(popart, returns) - values.normalised_value(layer, hidden[:-1])

        logits = self.agent.logits(params.agent, features.history[:-1])
        terms = self.agent.spec.actions.terms(logits, batch.logits, batch.action)
        losses, policy_metrics = vmpo.losses(config, params.multipliers, terms, advantage, valid)
        losses["value_loss"] = config.value_weight * jnp.mean(jnp.square(advantage) * valid)
        losses |= curiosity.losses
        total = jnp.asarray(sum(losses.values()))

        metrics = losses | policy_metrics | reward_metrics | curiosity.metrics
        metrics |= {
            "total_loss": total,
            "history_magnitude": jnp.abs(features.history).mean(),
            "popart_mean": popart.shift[0],
            "popart_scale": popart.scale[0],
        }
        state = state.replace(
            params=state.params.replace(value_layer=rescaled),
            explorer=curiosity.state,
            reward_moments=moments,
            mix=mix,
            popart=popart,
        )
        return total, (state, metrics, curiosity)

    def gradients(
        self,
        state: LearnerState,
        batch: Batch,
        memories: Memories | None = None,
        intrinsic: Array | None = None,
    ) -> tuple[Params, tuple[LearnerState, Scalars, Curiosity]]:
        """Returns the gradients, all-reduced, and what `loss` returns beside its value."""
        if self._standardises and intrinsic is None:
            seen = jax.tree.map(lambda x: x[1:], batch.steps.observation)
            statistics = map_parts(inputs.updated, self.agent.spec.parts, state.statistics, seen)
            state = state.replace(statistics=statistics)
        with self.agent.backend.products():
            differentiated = jax.grad(self.loss, has_aux=True)
            gradients, extras = differentiated(state.params, state, batch, memories, intrinsic)
        return jax.lax.pmean(gradients, AXIS), extras

    def update(
        self, state: LearnerState, batch: Batch, memories: Memories | None = None
    ) -> tuple[LearnerState, Memories | None, Report]:
        gradients, (state, metrics, curiosity) = self.gradients(state, batch, memories)
        state, memories = self._stepped(state, gradients), curiosity.memory
        if memories and memories.recent:
            recent = replay.added(memories.recent, batch, curiosity.reward)
            state = self._replayed(state, recent, batch.env_id)
            memories = memories.replace(recent=recent)
        step, acting = state.step + 1, state.params.agent | {"statistics": state.statistics}
        state = state.replace(
            target_params=optax.periodic_update(
                acting, state.target_params, step, self.config.target_period
            ),
            explorer=self.explorer.next_state(state.explorer, acting["encoder"]),
            step=step,
        )
        metrics["gradient_norm"] = optax.tree.norm(gradients)
        reward = curiosity.reward / state.reward_moments["intrinsic"].deviation
        summary = report(self.agent.spec, batch, metrics, reward, state.explorer)
        return state, memories, summary

    def _stepped(self, state: LearnerState, gradients: Params) -> LearnerState:
        updates, optimiser = self._optimiser.update(gradients, state.optimiser)
        params = optax.apply_updates(state.params, updates)
        params = params.replace(multipliers=params.multipliers.projected())
        return state.replace(params=params, optimiser=optimiser)

    def _replayed(self, state: LearnerState, recent: replay.Replay, env_id: Array) -> LearnerState:
        """The further passes. They train weights, and leave memories and normalisers alone."""

        def one(state: LearnerState, key: Array) -> tuple[LearnerState, None]:
            batch, intrinsic = replay.sample(recent, _keys(key, env_id))
            gradients, (after, *_) = self.gradients(state.replace(key=key), batch, None, intrinsic)
            state = state.replace(params=after.params, popart=after.popart)
            return self._stepped(state, gradients), None

        # No environment has the id -1, so these keys are not the first pass's.
        key = jax.random.fold_in(jax.random.fold_in(state.key, state.step), jnp.int32(-1))
        return jax.lax.scan(one, state, jax.random.split(key, self.config.passes - 1))[0]


def _keys(key: Array, env_id: Array) -> Array:
    return jax.vmap(jax.random.fold_in, (None, 0))(key, env_id)
