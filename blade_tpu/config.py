"""Every setting, once, with its help text, its defaults and its check."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from blade_tpu.errors import InputError, suggestion

NOISES = ("none", "pixel", "actionable", "sticky")
REGIMES = ("mixed", "intrinsic")
ATARI_ACTION_REPEAT = 4
GYM_PREFIX = "gym:"


class Rule(NamedTuple):
    holds: Callable[[Any], bool]
    wording: str


POSITIVE = Rule(lambda value: value > 0, "above 0")
NOT_NEGATIVE = Rule(lambda value: value >= 0, "0 or more")
FRACTION = Rule(lambda value: 0 <= value <= 1, "from 0 to 1")
BELOW_ONE = Rule(lambda value: 0 <= value < 1, "at least 0 and below 1")
UP_TO_ONE = Rule(lambda value: 0 < value <= 1, "above 0 and at most 1")


def setting(
    section: str,
    text: str,
    default: Any,
    rule: Rule | None = None,
    *,
    choices: tuple[str, ...] = (),
    may_change: bool = False,
    **by_case: Any,
) -> Any:
    """Declares a setting.

    Args:
        section: Its heading in `--help`. Without one it gets no flag.
        text: Its help text.
        default: Its value on Atari.
        rule: What a number must satisfy.
        choices: What a word may be.
        may_change: Whether it leaves the experiment the same, and so may differ on a resume.
        **by_case: Its default for a kind of environment (`maze`, `gym`), a torso or a method.
    """
    metadata = {
        "section": section,
        "help": text,
        "default": default,
        "rule": rule,
        "choices": choices,
        "may_change": may_change,
        "by_case": by_case,
    }
    return dataclasses.field(default=None if by_case else default, metadata=metadata)


# fmt: off
@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The settings of one run. Those left out take the default of `env`."""

    env: str = setting(
        "Experiment", "maze, an Atari game such as MontezumaRevenge, or gym:ID.", "maze")
    method: str = setting(
        "Experiment", "blade, blade_plus, byol_explore, byol_hindsight, disagreement, rnd, icm, "
        "none, or a name that --plugin registers.", "blade")
    regime: str = setting(
        "Experiment", "Learn from the game's reward and curiosity, or from curiosity alone.",
        "mixed", choices=REGIMES, maze="intrinsic")
    noise: str = setting(
        "Experiment", "Noise added to the environment.", "none", choices=NOISES)
    seed: int = setting(
        "Experiment", "Seed of everything random.", 0,
        Rule(lambda value: 0 <= value < 2**31, "from 0 to 2147483647"))
    frames: int = setting(
        "Experiment", "Length of the run, skipped frames included.", 2_000_000_000, POSITIVE,
        may_change=True, maze=2_000_000, gym=1_000_000)
    plugin: str = setting(
        "Experiment", "A Python file that registers your own methods.", "", may_change=True)

    maze_file: str = setting(
        "Environment", "A layout file, or a shipped layout: doors or long.", "doors",
        may_change=True)
    maze_layout: str = setting(
        "", "The text of maze_file, so that a run does not depend on the file.", "")
    random_doors: tuple[int, ...] = setting(
        "Environment", "The maze's doors that move at random, as in 1,3. Empty for none.", (1,))
    maze_noise_channels: int = setting(
        "Environment", "Channels that pixel and actionable noise add to the maze's view.", 1,
        POSITIVE)
    episode_steps: int = setting(
        "Environment", "Time limit of an episode, in agent steps.", 27_000, POSITIVE, maze=200)
    max_noops: int = setting(
        "Environment", "An Atari episode starts with 1 to this many no-op frames.", 30, POSITIVE)
    life_loss: str = setting(
        "Environment", "terminal ends an Atari return and damping's memory, but not the episode, "
        "at each lost life.", "ignored", choices=("ignored", "terminal"))
    sticky_probability: float = setting(
        "Environment", "Chance that --noise=sticky repeats the last executed action (p).", 0.1,
        FRACTION)
    emulator_stickiness: float = setting(
        "Environment", "The Atari emulator's own chance to repeat an action, for each frame.", 0.0,
        FRACTION)

    torso: str = setting(
        "Networks", "The observation encoder.", "resnet", choices=("resnet", "nature", "mlp"),
        maze="mlp", gym="mlp")
    atari_pixels: str = setting(
        "Networks", "centred takes the game's mean frame off the encoders' input, so that small "
        "things that move are noticed far sooner. scaled only divides by 255.", "scaled",
        choices=("scaled", "centred"))
    gru_norm: str = setting(
        "Networks", "layer standardises the closed-loop GRU's pre-activations, so that it cannot "
        "saturate. none is the paper's.", "none", choices=("none", "layer"), nature="layer",
        mlp="layer")
    mlp_size: int = setting("Networks", "Hidden layer of the mlp torso.", 128, POSITIVE)
    latent_size: int = setting(
        "Networks", "Size of an observation's latent (N).", 512, POSITIVE, maze=64, gym=64)
    history_size: int = setting(
        "Networks", "Size of the GRUs' state (M).", 256, POSITIVE, maze=64, gym=64)
    action_size: int = setting(
        "Networks", "Size of an action's embedding.", 32, POSITIVE, maze=16, gym=16)
    head_size: int = setting(
        "Networks", "Hidden layer of the policy and value heads.", 256, POSITIVE, maze=128, gym=128)
    predictor_size: int = setting(
        "Networks", "Each of the predictor's three hidden layers.", 512, POSITIVE, maze=128,
        gym=128)

    horizon: int = setting(
        "Exploration", "Open-loop steps that the world model predicts (K).", 8, POSITIVE, maze=4,
        gym=4)
    kappa: int = setting(
        "Exploration", "BLaDE's noise level for rewards. Lower it for noisier worlds.", 10)
    kappa_rule: str = setting(
        "Exploration", "adaptive lowers BLaDE's level from --kappa towards 1 in states whose "
        "future is hard to predict. Try it with --kappa=30.", "fixed",
        choices=("fixed", "adaptive"))
    noise_levels: int = setting(
        "Exploration", "BLaDE's highest noise level in training (L).", 100, POSITIVE)
    noise_beta: float = setting(
        "Exploration", "Strength of one level of BLaDE's noise (beta).", 0.05,
        Rule(lambda value: 0 < value < 1, "between 0 and 1"))
    denoiser_output: str = setting(
        "Exploration", "What BLaDE's denoiser predicts.", "noise", choices=("noise", "latent"),
        blade_plus="latent")
    target_latents: str = setting(
        "Exploration", "centred subtracts the batch's mean from the world model's targets, so that "
        "what all frames share cannot swamp them.", "raw", choices=("raw", "centred"),
        blade_plus="centred")
    episodic_memory: int = setting(
        "Exploration", "Latents that each environment keeps for episodic damping. 0 turns it off.",
        0, NOT_NEGATIVE, blade_plus=256)
    episodic_bandwidth: float = setting(
        "Exploration", "Damping's h, as a share of the mean squared distance between latents.",
        0.05, POSITIVE, blade_plus=0.1)
    episodic_features: str = setting(
        "Exploration", "What damping compares: whole latents, or the part that the agent's past "
        "actions explain, which leaves noise out.", "latent", choices=("latent", "controllable"),
        blade_plus="controllable")
    episodic_exponent: float = setting(
        "Exploration", "Damping divides the reward by (1 + visits) to this power.", 2.0, POSITIVE,
        blade_plus=3.0)
    episodic_power: float = setting(
        "Exploration", "Damping first raises the reward to this power. Below 1, surprise counts "
        "for less beside visits.", 1.0, FRACTION, blade_plus=0.5)
    ema_rate: float = setting(
        "Exploration", "Share of the target encoder that each update keeps.", 0.99, FRACTION)
    world_model_weight: float = setting(
        "Exploration", "Weight of the world model's loss.", 5.0, NOT_NEGATIVE, blade_plus=1.0)
    intrinsic_weight: float = setting(
        "Exploration", "Weight of curiosity in the mixed regime (lambda).", 0.1, NOT_NEGATIVE)
    mixing_rule: str = setting(
        "Exploration", "adaptive raises lambda while the game's reward stalls, and lowers it while "
        "that rises.", "fixed", choices=("fixed", "adaptive"))
    reward_decay: float = setting(
        "Exploration", "Decay of the reward normalisers' moments.", 0.99, BELOW_ONE)

    batch_size: int = setting(
        "Learning", "Sequences in an update, over all devices and hosts.", 32, POSITIVE)
    sequence_length: int = setting(
        "Learning", "Agent steps in a sequence.", 128, POSITIVE, maze=32, gym=32)
    num_envs: int = setting(
        "Learning", "Environments over all hosts: a multiple of the batch size. 0 means one "
        "batch, or about 384 for Atari on accelerators.", 0, NOT_NEGATIVE)
    learning_rate: float = setting(
        "Learning", "Adam's step size.", 1e-4, NOT_NEGATIVE, maze=1e-3, gym=1e-3)
    discount: float = setting(
        "Learning", "Discount (gamma).", 0.999, BELOW_ONE, maze=0.99, gym=0.99)
    return_lambda: float = setting("Learning", "Trace decay of the returns.", 0.95, FRACTION)
    value_weight: float = setting("Learning", "Weight of the value loss.", 0.5, NOT_NEGATIVE)
    entropy_weight: float = setting("Learning", "Weight of the entropy loss.", 1e-3, NOT_NEGATIVE)
    top_k_fraction: float = setting(
        "Learning", "Share of the batch, by advantage, that V-MPO imitates.", 0.5, UP_TO_ONE)
    initial_temperature: float = setting("Learning", "V-MPO's first eta.", 0.5, POSITIVE)
    initial_kl_multiplier: float = setting("Learning", "V-MPO's first alpha.", 0.5, POSITIVE)
    temperature_bound: float = setting("Learning", "V-MPO's epsilon_eta.", 0.01, POSITIVE)
    kl_bound: float = setting("Learning", "V-MPO's epsilon_alpha.", 0.005, POSITIVE)
    target_period: int = setting(
        "Learning", "Updates between copies to V-MPO's target network, which acts.", 10, POSITIVE)
    popart_step: float = setting(
        "Learning", "PopArt's step size. Update n uses 1/n while that is larger.", 1e-4, UP_TO_ONE,
        maze=0.01, gym=0.01)

    learner_devices: int = setting(
        "Devices", "Devices that learn, on each host. 0 uses what is there.", 0, NOT_NEGATIVE,
        may_change=True)
    actor_devices: int = setting(
        "Devices", "Further devices that act, on each host. 0 uses what is there.", 0, NOT_NEGATIVE,
        may_change=True)
    platform: str = setting(
        "Devices", "Stop unless JAX runs on this platform.", "any",
        choices=("any", "cpu", "gpu", "tpu"), may_change=True)
    precision: str = setting(
        "Devices", "Number format inside encoders and predictors. auto is float32 on a CPU and "
        "bfloat16 elsewhere.", "auto", choices=("auto", "float32", "bfloat16"), may_change=True)
    num_hosts: int = setting(
        "Devices", "Hosts that train together, each running this command.", 1, POSITIVE,
        may_change=True)
    coordinator: str = setting(
        "Devices", "HOST:PORT of host 0. Leave it empty on a TPU pod.", "", may_change=True)
    host_index: int = setting(
        "Devices", "This host's number, with --coordinator.", 0, NOT_NEGATIVE, may_change=True)

    log_seconds: float = setting(
        "Records", "Time between rows of metrics.", 30.0, NOT_NEGATIVE, may_change=True)
    log_frames: int = setting(
        "Records", "Also write a row at each multiple of this many frames. 0 for never.", 0,
        NOT_NEGATIVE, may_change=True, maze=50_000, gym=20_000)
    checkpoint_seconds: float = setting(
        "Records", "Time between checkpoints.", 600.0, NOT_NEGATIVE, may_change=True, maze=60.0,
        gym=60.0)
    keep_checkpoints: int = setting(
        "Records", "Checkpoints to keep.", 3, Rule(lambda value: value >= 2, "2 or more"),
        may_change=True)
    eval_frames: int = setting(
        "Records", "Evaluate at each multiple of this many frames. 0 for never.", 20_000_000,
        NOT_NEGATIVE, may_change=True, maze=0, gym=200_000)
    eval_episodes: int = setting(
        "Records", "Episodes in an evaluation.", 10, POSITIVE, may_change=True)
    # fmt: on

    # Whose defaults were filled in. `dataclasses.replace` carries it along with them.
    _cases: tuple[str, ...] = dataclasses.field(default=(), compare=False, repr=False)

    def __post_init__(self) -> None:
        torso = self.torso or _default(FIELDS["torso"], (self.kind,))
        cases = (self.method, torso, self.kind)
        for name, field in FIELDS.items():
            value, default = getattr(self, name), _default(field, cases)
            if self._cases and value == _default(field, self._cases) != default:
                raise InputError(f"{name}={value} is the old config's default. Make a new Config.")
            object.__setattr__(self, name, _checked(field, default if value is None else value))
        object.__setattr__(self, "_cases", cases)
        for holds, message in self._joint_rules():
            if not holds:
                raise InputError(message)

    @property
    def kind(self) -> str:
        """The kind of environment: `maze`, `atari` or `gym`."""
        name = self.env.lower()
        return "maze" if name == "maze" else "gym" if name.startswith(GYM_PREFIX) else "atari"

    @property
    def steps_per_update(self) -> int:
        return self.batch_size * self.sequence_length

    @property
    def frames_per_update(self) -> int:
        return self.steps_per_update * (ATARI_ACTION_REPEAT if self.kind == "atari" else 1)

    def _joint_rules(self) -> list[tuple[bool, str]]:
        return [
            (
                1 <= self.kappa <= self.noise_levels,
                f"--kappa must be from 1 to {self.noise_levels} (--noise_levels), "
                f"got {self.kappa}.",
            ),
            (
                self.horizon <= self.sequence_length,
                f"--horizon={self.horizon} is longer than --sequence_length="
                f"{self.sequence_length}. Lower the first or raise the second.",
            ),
            (
                self.num_envs % self.batch_size == 0,
                f"--num_envs must be a multiple of --batch_size={self.batch_size}, "
                f"got {self.num_envs}.",
            ),
            (
                self.top_k_fraction * self.steps_per_update >= 1,
                f"--top_k_fraction={self.top_k_fraction} of {self.steps_per_update} steps "
                "selects none. Raise it or --batch_size.",
            ),
            (
                (self.method, self.regime) != ("none", "intrinsic"),
                "--method=none has no intrinsic reward, so --regime=intrinsic would learn from "
                "nothing. Use --regime=mixed or another method.",
            ),
            (
                self.regime == "mixed" or self.mixing_rule == "fixed",
                "--mixing_rule=adaptive weighs curiosity against the game's reward, so it "
                "needs --regime=mixed.",
            ),
            (
                self.host_index < self.num_hosts,
                f"--host_index must be below --num_hosts={self.num_hosts}, got {self.host_index}.",
            ),
        ]


FIELDS = {field.name: field for field in dataclasses.fields(Config) if field.metadata}


def _default(field: dataclasses.Field[Any], cases: tuple[str, ...]) -> Any:
    by_case = field.metadata["by_case"]
    return next((by_case[case] for case in cases if case in by_case), field.metadata["default"])


def _checked(field: dataclasses.Field[Any], value: Any) -> Any:
    """Returns `value` in the field's type, or says why it is not allowed."""
    flag, rule, choices = f"--{field.name}", field.metadata["rule"], field.metadata["choices"]
    if field.type is str:
        if choices and value not in choices:
            raise InputError(
                f"{flag} must be one of {', '.join(choices)}, got {value!r}."
                + suggestion(str(value), choices)
            )
        return str(value)
    if field.type not in (int, float):
        return tuple(sorted(set(value)))
    if isinstance(value, str) or not math.isfinite(value):
        raise InputError(f"{flag} must be a finite number, got {value!r}.")
    if field.type is int and value != int(value):
        raise InputError(f"{flag} must be a whole number, got {value}.")
    number = int(value) if field.type is int else float(value)
    if rule and not rule.holds(number):
        raise InputError(f"{flag} must be {rule.wording}, got {number}.")
    return number


def experiment_differences(first: Config, second: Config) -> dict[str, tuple[Any, Any]]:
    """The settings that make two configs different experiments, with both values."""
    pairs = {name: (getattr(first, name), getattr(second, name)) for name in FIELDS}
    return {
        name: pair
        for name, pair in pairs.items()
        if pair[0] != pair[1] and not FIELDS[name].metadata["may_change"]
    }


def as_text(value: Any) -> str:
    """A setting's value as its flag takes it."""
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
