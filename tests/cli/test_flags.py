import dataclasses
import subprocess
import sys

import hypothesis
import pytest
from hypothesis import strategies

from blade_tpu.cli import flags, main, train
from blade_tpu.config import FIELDS, Config
from blade_tpu.errors import InputError
from tests.support import ROOT

CLEAN = "--workdir=my run\n--frames=2e6\n--random_doors=\n--kappa=5\n"


def parsed(*arguments):
    return flags.parse(train.OPTIONS, arguments)


def from_file(tmp_path, text):
    (tmp_path / "é b.flags").write_bytes(text.encode())
    return parsed(f"--flagfile={tmp_path / 'é b.flags'}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--env=Montezuma_Revnge", "Did you mean MontezumaRevenge?"),
        ("--env=gym:Nothing-v0", "--env"),
        ("--env=gym:Pendulum-v1", "Discrete"),
        ("--env=gym:CartPole-v1 --noise=pixel", "--noise"),
        ("--method=byol", "--method=byol is unknown"),
        ("--method=none", "--regime=mixed"),
        ("--noise=stiky", "Did you mean sticky?"),
        ("--kappa=0", "--kappa must be from 1 to 100"),
        ("--kappa=101", "--kappa must be from 1 to 100"),
        ("--kapa=3", "Did you mean --kappa?"),
        ("--batch_size=6 --learner_devices=4", "--batch_size=6 does not divide over 4"),
        ("--batch_size=6", "--batch_size=6 does not divide over 4"),
        ("--learner_devices=4 --actor_devices=4", "--actor_devices"),
        ("--horizon=33", "--horizon=33 is longer than --sequence_length=32"),
        ("--num_envs=48", "--num_envs"),
        ("--frames=1.5", "--frames"),
        ("--frames=1e999999999", "--frames"),
        ("--learning_rate=nan", "--learning_rate"),
        ("--max_noops=0", "--max_noops"),
        ("--random_doors=7", "door 7"),
        ("--torso=nature", "--torso=mlp"),
        ("--platform=tpu", "--platform"),
        ("--maze_file=missing.txt", "missing.txt"),
        ("--flagfile=missing.flags", "missing.flags"),
        ("--plugin=missing.py", "missing.py"),
        ("--seed", "--seed"),
        ("stray", "stray"),
    ],
)
def test_a_bad_setting_gets_one_line_before_any_folder_is_written(
    tmp_path, capsys, arguments, message
):
    assert main.run(["train", f"--workdir={tmp_path / 'run'}", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "run").exists()


@hypothesis.settings(derandomize=True, max_examples=50, database=None)
@hypothesis.given(strategies.integers(1, 10**12), strategies.integers(0, 6))
def test_whole_numbers_take_every_spelling_exactly(digits, zeros):
    value = digits * 10**zeros
    assert {flags.whole_number(x) for x in (str(value), f"{value:_}", f"{digits}e{zeros}")} == {
        value
    }


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN.rstrip(),
        "\n# Notes\n" + CLEAN.replace("\n", "  \n\n  "),
        CLEAN.replace("\n", "  # why\n"),
        CLEAN.replace("my run", '"my run"')
        .replace("doors=", "doors=''")
        .replace("=5", " 5")
        .replace("=2", " = 2"),
    ],
)
def test_flagfiles_as_people_type_them_read_the_same(tmp_path, typed):
    assert from_file(tmp_path, typed) == parsed(*CLEAN.splitlines())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nkappa=3", "line 2"),
        ("", "no flags"),
        ("--env=Pong --kappa=3", "line 1"),
        ("--flagfile=é b.flags", "includes itself"),
    ],
)
def test_an_unclear_flagfile_says_where(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        from_file(tmp_path, text)


def test_atari_defaults_are_appendix_ds():
    paper = dict(  # noqa: C408
        horizon=8, discount=0.999, value_weight=0.5, entropy_weight=0.001, initial_temperature=0.5,
        initial_kl_multiplier=0.5, temperature_bound=0.01, kl_bound=0.005, world_model_weight=5,
        top_k_fraction=0.5, learning_rate=1e-4, target_period=10, batch_size=32,
        sequence_length=128,
        kappa=10, noise_beta=0.05, noise_levels=100, sticky_probability=0.1, gru_norm="none",
    )  # fmt: skip
    assert {name: getattr(Config(env="Pong"), name) for name in paper} == paper


def test_help_shows_our_flags_only_and_does_not_wait_for_jax():
    script = (
        "import sys; from blade_tpu.cli.main import *; run([]);"
        "[run([name, '-h']) for name in COMMANDS]; sys.exit('jax' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert all(f"--{name} " in output for name in FIELDS if name != "maze_layout")
    assert "logtostderr" not in output


@pytest.mark.parametrize("change", [{"env": "Pong"}, {"method": "blade_plus"}])
def test_replacing_a_setting_never_keeps_stale_defaults(change):
    assert dataclasses.replace(Config(), method="rnd", seed=1) == Config(method="rnd", seed=1)
    with pytest.raises(InputError, match="Make a new Config"):
        dataclasses.replace(Config(), **change)
