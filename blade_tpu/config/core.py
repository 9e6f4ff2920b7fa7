"""The settings of every run. Components bring the others, and their presets change defaults."""

import dataclasses
from typing import Any

from blade_tpu.config.settings import (
    BELOW_ONE,
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    SIZE,
    SIZE_OR_ZERO,
    UP_TO_ONE,
    Rule,
    setting,
    within,
)

REGIMES = ("mixed", "intrinsic")
_MOST_FRAMES = 10**15


def _mixes(config: Any) -> bool:
    return bool(config.regime == "mixed" and config.method != "none")


# fmt: off
@dataclasses.dataclass(frozen=True)
class Main:
    env: str = setting(
        "maze, an Atari game such as MontezumaRevenge, another EnvPool task such as Pendulum-v1, "
        "gym:ID, or gymnax:ID.", "maze")
    method: str = setting("The explorer.", "blade")
    noise: str = setting("Noise added to the environment.", "none")
    regime: str = setting(
        "Learn from the game's reward and curiosity, or from curiosity alone.", "mixed",
        choices=REGIMES)
    frames: int = setting(
        "Length of the run, skipped frames included.", 1_000_000, POSITIVE, largest=_MOST_FRAMES,
        may_change=True)
    seed: int = setting("Seed of everything random.", 0, NOT_NEGATIVE)
    torso: str = setting("The observation encoder. By default, one that suits it.", "mlp")
    batch_size: int = setting("Sequences in an update, over all devices and hosts.", 32, SIZE)
    plugin: str = setting("A Python file that registers your own components.", "", may_change=True)


@dataclasses.dataclass(frozen=True)
class Reuse:
    init_from: str = setting(
        "Start from another run's weights: RUN, RUN/checkpoints/N or RUN/checkpoints/best. {seed} "
        "stands for --seed. In a sweep, semicolons separate several.", "",
        spelling=lambda path: str(path).rstrip("/"))
    init_parts: tuple[str, ...] = setting(
        "What --init_from takes, of encoder, core, policy, value and explorer. By default, "
        "another method's explorer is left out.", ("encoder", "core", "policy", "explorer"),
        only_if=lambda config: config.init_from)
    # The full path of the checkpoint that was taken.
    init_checkpoint: str = setting("", "", may_change=True, only_if=lambda config: config.init_from)


@dataclasses.dataclass(frozen=True)
class Networks:
    inputs: str = setting(
        "standardised uses the mean and spread of all observations so far. scaled, the paper's, "
        "only divides bytes by 255.", "standardised", choices=("standardised", "scaled"))
    gru_norm: str = setting(
        "layer standardises the closed-loop GRU's pre-activations, so that it cannot saturate. "
        "none is the paper's.", "layer", choices=("none", "layer"))
    latent_size: int = setting("Size of an observation's latent (N).", 64, SIZE)
    history_size: int = setting("Size of the GRUs' state (M).", 64, SIZE)
    action_size: int = setting("Size of an action's embedding.", 16, SIZE)
    head_size: int = setting("Hidden layer of the policy and value heads.", 128, SIZE)
    precision: str = setting(
        "Number format of products. auto is float32 on a CPU and bfloat16 elsewhere.", "auto",
        choices=("auto", "float32", "bfloat16"), may_change=True)


@dataclasses.dataclass(frozen=True)
class Learning:
    sequence_length: int = setting("Agent steps in a sequence.", 32, within(1, 2**16))
    num_envs: int = setting(
        "Environments over all hosts: a multiple of the batch size. 0 means one batch for each "
        "actor device, or about 384 for Atari on accelerators.", 0, SIZE_OR_ZERO)
    episode_steps: int = setting("Time limit of an episode, in agent steps.", 27_000, POSITIVE)
    passes: int = setting(
        "Steps of Adam for each batch. All but the first replay recent sequences.", 1,
        within(1, 1024))
    replay_sequences: int = setting(
        "Sequences that each environment keeps for those passes.", 16, SIZE,
        only_if=lambda config: config.passes > 1)
    learning_rate: float = setting("Adam's step size.", 1e-3, NOT_NEGATIVE)
    discount: float = setting("Discount (gamma).", 0.99, BELOW_ONE)
    return_lambda: float = setting("Trace decay of the returns.", 0.95, FRACTION)
    intrinsic_weight: float = setting(
        "Weight of curiosity in the mixed regime (lambda).", 0.1, NOT_NEGATIVE, only_if=_mixes)
    mixing_rule: str = setting(
        "adaptive raises lambda while the game's reward stalls, and lowers it while that rises.",
        "fixed", choices=("fixed", "adaptive"))
    reward_norm: str = setting(
        "centred also takes off the rewards' means, so that a constant one drowns nothing. scaled, "
        "the paper's, only divides by their deviations.", "centred", choices=("centred", "scaled"))
    reward_decay: float = setting("Decay of the reward normalisers' moments.", 0.99, BELOW_ONE)
    value_weight: float = setting("Weight of the value loss.", 0.5, NOT_NEGATIVE)
    entropy_weight: float = setting("Weight of the entropy loss.", 1e-3, NOT_NEGATIVE)
    barrier_weight: float = setting(
        "Weight of -mean log pi, which keeps every discrete action from dying out.", 0.0,
        NOT_NEGATIVE)
    top_k_fraction: float = setting(
        "Share of the batch, by advantage, that V-MPO imitates.", 0.5, UP_TO_ONE)
    initial_temperature: float = setting("V-MPO's first eta.", 0.5, POSITIVE)
    initial_kl_multiplier: float = setting("V-MPO's first alpha.", 0.5, POSITIVE)
    temperature_bound: float = setting("V-MPO's epsilon_eta.", 0.01, POSITIVE)
    kl_bound: float = setting("V-MPO's epsilon_alpha.", 0.005, POSITIVE)
    spread_kl_bound: float = setting(
        "The same for the spread of continuous actions. --kl_bound is then their mean's.", 5e-4,
        POSITIVE, only_if=lambda config: config.family.may_be_continuous)
    target_period: int = setting(
        "Updates between copies to V-MPO's target network, which acts.", 10, POSITIVE)
    popart_step: float = setting(
        "PopArt's step size. Update n uses 1/n while that is larger.", 0.01, UP_TO_ONE)


@dataclasses.dataclass(frozen=True)
class Devices:
    learner_devices: int = setting(
        "Devices that learn, on each host. 0 uses what is there.", 0, within(0, 256),
        may_change=True)
    actor_devices: int = setting(
        "Further devices that act, on each host. 0 uses what is there.", 0, within(0, 256),
        may_change=True)
    platform: str = setting(
        "Stop unless JAX runs on this platform.", "any", choices=("any", "cpu", "gpu", "tpu"),
        may_change=True)
    num_hosts: int = setting(
        "Hosts that train together, each running this command.", 1, within(1, 4096),
        may_change=True)
    coordinator: str = setting(
        "HOST:PORT of host 0. Leave it empty on a TPU pod.", "", may_change=True)
    host_index: int = setting(
        "This host's number, with --coordinator.", 0, NOT_NEGATIVE, may_change=True)


@dataclasses.dataclass(frozen=True)
class Records:
    log_seconds: float = setting(
        "Time between rows of metrics.", 30.0, NOT_NEGATIVE, may_change=True)
    log_frames: int = setting(
        "Also write a row at each multiple of this many frames. 0 for never.", 20_000,
        NOT_NEGATIVE, largest=_MOST_FRAMES, may_change=True)
    checkpoint_seconds: float = setting(
        "Time between checkpoints.", 60.0, NOT_NEGATIVE, may_change=True)
    keep_checkpoints: int = setting(
        "Newest checkpoints to keep, beside the one with the best evaluation.", 3,
        Rule(lambda value: value >= 2, "2 or more"), largest=2**63, may_change=True)
    keep_frames: int = setting(
        "Also keep a checkpoint for good at each multiple of this many frames. 0 for never.", 0,
        NOT_NEGATIVE, largest=_MOST_FRAMES, may_change=True)
    eval_frames: int = setting(
        "Evaluate at each multiple of this many frames. 0 for never.", 200_000, NOT_NEGATIVE,
        largest=_MOST_FRAMES, may_change=True)
    eval_episodes: int = setting("Episodes in an evaluation.", 10, SIZE, may_change=True)
# fmt: on


SECTIONS = (Main, Reuse, Networks, Learning, Devices, Records)


def joint_rules(config: Any) -> list[tuple[bool, str]]:
    """What must hold between these settings, and what to say if it does not."""
    return [
        (
            config.num_envs % config.batch_size == 0,
            f"--num_envs must be a multiple of --batch_size={config.batch_size}, "
            f"got {config.num_envs}.",
        ),
        (
            config.top_k_fraction * config.steps_per_update >= 1,
            f"--top_k_fraction={config.top_k_fraction} of {config.steps_per_update} steps "
            "selects none. Raise it or --batch_size.",
        ),
        (
            config.regime == "mixed" or config.mixing_rule == "fixed",
            "--mixing_rule=adaptive weighs curiosity against the game's reward, so it "
            "needs --regime=mixed.",
        ),
        (
            config.host_index < config.num_hosts,
            f"--host_index must be below --num_hosts={config.num_hosts}, got {config.host_index}.",
        ),
    ]
