"""The one learner step that serves every method, environment and device count."""

import jax
import jax.numpy as jnp
import optax
import rlax
from flax import struct

from blade_tpu.learning import mixing, rewards, values, vmpo
from blade_tpu.learning.report import Report, report
from blade_tpu.networks.agent import Agent
from blade_tpu.types import AXIS, Array, Batch, Curiosity, Explorer, Features, Scalars, Tree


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
        target_params: V-MPO's periodic copy of `params.agent`. It acts.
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
    explorer: Tree
    reward_moments: dict[str, rewards.Moments]
    mix: mixing.Mixing | None
    popart: rlax.PopArtState
    key: Array
    step: Array


class Learner:
    """Pure functions. All but `init` run on each device, under `AXIS`."""

    def __init__(self, agent: Agent, explorer: Explorer) -> None:
        self.agent, self.explorer, self.config = agent, explorer, agent.config
        self._optimiser = optax.adam(self.config.learning_rate)

    def init(self, key: Array) -> LearnerState:
        agent_key, explorer_key, noise_key = jax.random.split(key, 3)
        agent = self.agent.init(agent_key)
        explorer_params, explorer_state = self.explorer.init(explorer_key, agent["encoder"])
        multipliers = vmpo.Multipliers.initial(self.config)
        params = Params(agent, values.initial_layer(self.config), explorer_params, multipliers)
        return LearnerState(
            params=params,
            optimiser=self._optimiser.init(params),
            target_params=agent,
            explorer=explorer_state,
            reward_moments={kind: rewards.Moments.initial() for kind in ("extrinsic", "intrinsic")},
            mix=mixing.Mixing.initial() if self.config.mixing_rule == "adaptive" else None,
            popart=values.initial_popart(),
            key=noise_key,
            step=jnp.int32(0),
        )

    def curiosity(
        self, params: Params, state: LearnerState, batch: Batch, training: bool = True
    ) -> tuple[Features, Curiosity]:
        """Runs the agent and the explorer. The reward is 0 across resets, and has no gradient."""
        steps = batch.steps
        features = self.agent.unroll(
            params.agent, batch.history, steps.observation, batch.previous_action, steps.first
        ).replace(training=training)
        step_key = jax.random.fold_in(state.key, state.step)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(step_key, batch.env_id)
        result = self.explorer.loss_and_reward(
            params.explorer, state.explorer, keys, batch, features
        )
        if result.reward.shape != batch.valid.shape:
            raise ValueError(
                f"The explorer's reward has shape {result.reward.shape}. "
                f"It must be [T, B] = {batch.valid.shape}."
            )
        reward = jnp.where(batch.valid, jax.lax.stop_gradient(result.reward), 0)
        return features, result.replace(reward=reward)

    def loss(
        self, params: Params, state: LearnerState, batch: Batch
    ) -> tuple[Array, tuple[LearnerState, Scalars, Array]]:
        """Returns this device's loss, with the new statistics, metrics and intrinsic reward."""
        config, valid = self.config, batch.valid
        features, curiosity = self.curiosity(params, state, batch)
        raw = {"extrinsic": batch.steps.reward[1:], "intrinsic": curiosity.reward}
        mix = state.mix
        reward, moments, reward_metrics = rewards.mix(
            config, state.reward_moments, raw, valid, 1 if mix is None else mix.factor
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
        losses, policy_metrics = vmpo.losses(config, params.multipliers, logits, advantage, batch)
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
        return total, (state, metrics, curiosity.reward / moments["intrinsic"].deviation)

    def gradients(
        self, state: LearnerState, batch: Batch
    ) -> tuple[Params, tuple[LearnerState, Scalars, Array]]:
        """Returns the gradients, all-reduced, and what `loss` returns beside its value."""
        gradients, extras = jax.grad(self.loss, has_aux=True)(state.params, state, batch)
        return jax.lax.pmean(gradients, AXIS), extras

    def update(self, state: LearnerState, batch: Batch) -> tuple[LearnerState, Report]:
        gradients, (state, metrics, intrinsic_reward) = self.gradients(state, batch)
        updates, optimiser = self._optimiser.update(gradients, state.optimiser)
        params = optax.apply_updates(state.params, updates)
        params = params.replace(multipliers=params.multipliers.projected())
        step = state.step + 1
        state = state.replace(
            params=params,
            optimiser=optimiser,
            target_params=optax.periodic_update(
                params.agent, state.target_params, step, self.config.target_period
            ),
            explorer=self.explorer.next_state(state.explorer, params.agent["encoder"]),
            step=step,
        )
        metrics["gradient_norm"] = optax.tree.norm(gradients)
        return state, report(self.agent.spec, batch, metrics, intrinsic_reward)
