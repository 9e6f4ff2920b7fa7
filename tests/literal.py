"""The paper's formulas as slow NumPy loops in float64. They share no code with the product."""

import jax
import numpy as np


def flat(params):
    """Parameters by their last name, for networks that use each name once."""
    return {path[-1].key: np.float64(x) for path, x in jax.tree.leaves_with_path(params)}


def relu(x):
    return np.maximum(x, 0)


def unit(x):
    return x / np.linalg.norm(x)


def log_softmax(x):
    return x - np.log(np.exp(x).sum())


def layer(p, name, x):
    return x @ p[f"{name}_w"] + p[f"{name}_b"]


def encode(params, observation):
    p = flat(params)
    return layer(p, "latent", relu(layer(p, "hidden", observation.ravel() / 255)))


def layer_norm(x):
    return (x - x.mean()) / np.sqrt(x.var() + 1e-5)


def gru(p, state, inputs, norm=lambda x: x):
    size = len(state)
    projected = layer(p, "input", inputs)
    gates = 1 / (1 + np.exp(-norm(projected[: 2 * size] + state @ p["gate_w"])))
    update, reset = gates[:size], gates[size:]
    candidate = np.tanh(norm(projected[2 * size :] + (reset * state) @ p["candidate_w"]))
    return (1 - update) * state + update * candidate


def predictor_tail(p, first_layer):
    return layer(p, "output", relu(layer(p, "third", relu(layer(p, "second", relu(first_layer))))))


def predictor(p, inputs):
    return predictor_tail(p, layer(p, "first", inputs))


def histories(agent_params, batch):
    """b_t, [T + 1, B, M]."""
    p, steps = flat(agent_params["core"]), batch.steps
    result = np.zeros((*steps.first.shape, batch.history.shape[1]))
    for j, state in enumerate(batch.history):
        for t in range(len(result)):
            latent = encode(agent_params["encoder"], steps.observation[t, j])
            inputs = np.concatenate([latent, p["embeddings"][batch.previous_action[t, j]]])
            result[t, j] = state = gru(p, state * (not steps.first[t, j]), inputs, layer_norm)
    return result


def world_model(config, state, batch, errors):
    """Sections 2.2 and 2.4. `errors(t, k, j, context, target)` is (trained on, rewarded)."""
    p = flat(state.params.explorer["open_loop"])
    history = histories(state.params.agent, batch)
    length, count = batch.action.shape
    loss, reward = 0.0, np.zeros((length, count))
    for j in range(count):
        for t in range(length):
            context, trained = history[t, j], []
            for k in range(1, min(config.horizon, length - t) + 1):
                if batch.steps.first[t + k, j]:
                    break
                context = gru(p, context, p["embeddings"][batch.action[t + k - 1, j]])
                target = unit(encode(state.explorer, batch.steps.observation[t + k, j]))
                to_train, to_reward = errors(t, k, j, context, target)
                trained.append(to_train)
                reward[t + k - 1, j] += to_reward
            loss += np.mean(trained) / (length * count) if trained else 0
    return loss, reward


def distance(predicted, target):
    return np.sum((unit(predicted) - target) ** 2)


def denoised(config, p, context, target, level, noise):
    """Equations 1 and 3, with one first layer on [context, noisy latent, one-hot level]."""
    alpha = (1 - config.noise_beta) ** level
    noisy = np.sqrt(alpha) * target + np.sqrt(1 - alpha) * noise
    inputs = np.concatenate([context, noisy, np.eye(config.noise_levels)[level - 1]])
    weights = np.concatenate([p["context_w"], p["noisy_w"], p["embeddings"]])
    output = predictor_tail(p, inputs @ weights + p["context_b"])
    if config.denoiser_output == "latent":
        return output
    return (noisy - np.sqrt(1 - alpha) * output) / np.sqrt(alpha)


def lambda_returns(config, reward, value, steps):
    """V-trace with ratios 1: v_t = V_t + delta_t + gamma lambda (v_{t+1} - V_{t+1})."""
    returns = np.zeros(reward.shape)
    for j in range(reward.shape[1]):
        for t in range(len(reward)):
            returns[t, j] = value[t, j]
            for s in range(t, len(reward)):
                following = 0 if steps.terminal[s + 1, j] else value[s + 1, j]
                delta = reward[s, j] + config.discount * following - value[s, j]
                returns[t, j] += (config.discount * config.return_lambda) ** (s - t) * delta
                if steps.last[s + 1, j]:
                    break
    return returns


def vmpo(config, eta, alpha, logits, advantage, batch):
    size = advantage.size
    valid = [(t, j) for t, j in np.ndindex(advantage.shape) if batch.valid[t, j]]
    best = sorted(valid, key=lambda i: -advantage[i])[: int(config.top_k_fraction * size)]
    weights = np.exp([advantage[i] / eta for i in best])
    log_policy = {i: log_softmax(logits[i]) for i in valid}
    log_acting = {i: log_softmax(batch.logits[i]) for i in valid}
    kl = np.array([np.exp(log_acting[i]) @ (log_acting[i] - log_policy[i]) for i in valid])
    entropy = sum(-np.exp(log_policy[i]) @ log_policy[i] for i in valid)
    return {
        "policy_loss": -weights @ [log_policy[i][batch.action[i]] for i in best] / weights.sum(),
        "temperature_loss": eta * (config.temperature_bound + np.log(weights.mean())),
        "kl_loss": alpha * kl.sum() / size,
        "kl_multiplier_loss": alpha * (config.kl_bound - kl).sum() / size,
        "entropy_loss": -config.entropy_weight * entropy / size,
    }
