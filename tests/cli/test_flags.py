import re
import subprocess
import sys

import hypothesis
import pytest
from hypothesis import strategies

from blade_tpu.cli import flags, main, sweep, train
from blade_tpu.config import Config, registry
from blade_tpu.errors import InputError
from tests.support import ROOT

CLEAN = "--workdir=my run\n--frames=2e6\n--random_doors=\n--kappa=5\n"


def parsed(*arguments):
    return flags.parse(train.options(arguments), arguments)


def from_file(tmp_path, text):
    (tmp_path / "é b.flags").write_bytes(text.encode())
    return parsed(f"--flagfile={tmp_path / 'é b.flags'}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--env=Montezuma_Revnge", "Did you mean MontezumaRevenge?"),
        ("--env=gym:Nothing-v0", "--env"),
        ("--env=gym:MiniGrid-Nothing-v0", "gym:minigrid:ID"),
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
        ("--torso=nature", "--torso=small"),
        ("--platform=tpu", "--platform"),
        ("--maze_file=missing.txt", "missing.txt"),
        ("--flagfile=missing.flags", "missing.flags"),
        ("--plugin=missing.py", "missing.py"),
        ("--seed", "--seed"),
        ("--learning_rate=0,001", "decimal comma"),
        ("--learning_rate=1e39", "--learning_rate must be at most"),
        ("--batch_size=1e9", "from 1 to 1,048,576"),
        ("--num_envs=1e8", "from 0 to 1,048,576"),
        ("--env=Pong --num_envs=1e5", "at most 16,384"),
        ("--episode_steps=3e9", "at most 2,147,483,647"),
        ("--sequence_length=1e9", "from 1 to 65,536"),
        ("--noise_levels=1e10", "--noise_levels"),
        ("--target_period=1e10", "--target_period"),
        ("--batch_size=1e6 --sequence_length=6e4", "Lower --batch_size or --sequence_length"),
        ("--history_size=1e6", "Lower the networks' sizes"),
        ("--episodic_memory=1e6 --num_envs=32e3", "Lower --num_envs or --episodic_memory"),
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
        kappa=10, noise_beta=0.05, noise_levels=100, sticky_probability=0.1,
    )  # fmt: skip
    assert {name: getattr(Config(env="Pong"), name) for name in paper} == paper


def test_a_loop_of_links_as_a_flagfile_gets_one_line(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(InputError, match="cannot read"):
        parsed(f"--flagfile={tmp_path / 'loop'}")


@pytest.mark.parametrize(
    "flag", ["learning_rate=0,001", "discount=0,99", "learning_rate=2,5e-4", "frames=1,000,000"]
)
def test_a_comma_inside_a_number_is_not_read_as_a_list(flag):
    with pytest.raises(InputError, match="decimal comma"):
        flags.parse(sweep.options([]), ["--workdir=x", f"--{flag}"])


def test_lists_that_cannot_be_one_number_are_lists():
    typed = ["--seeds=0,1,10", "--intrinsic_weight=0.1,10", "--learning_rate=0,1e-3"]
    values = flags.parse(sweep.options([]), ["--workdir=x", *typed, "--value_weight=0,0.5"])
    assert [values[x] for x in ("seeds", "intrinsic_weight", "learning_rate", "value_weight")] == [
        (0, 1, 10),
        (0.1, 10),
        (0, 1e-3),
        (0, 0.5),
    ]


def test_the_list_of_commands_does_not_wait_for_jax():
    script = "import sys, blade_tpu.cli.main as m; m.run([]); sys.exit('jax' in sys.modules)"
    assert "sweep" in subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)


def test_help_leads_with_ten_flags_and_groups_the_rest_by_component(capsys):
    assert main.run(["train", "--help", f"--plugin={ROOT / 'examples/elliptical.py'}"]) == 0
    blocks = [block.split(":\n", 1) for block in capsys.readouterr().out.split("\n\n")[2:]]
    sections = {title: re.findall(r"^  --(\w+)", text, re.M) for title, text in blocks}
    assert len(next(iter(sections.values()))) == 10
    assert "kappa" in sections["With --method=blade"]
    assert sections["With --noise=sticky"] == ["sticky_probability"]
    assert sections["With --method=e3b, elliptical"] == ["ridge"]
    listed = {name for names in sections.values() for name in names}
    recorded = {"maze_layout", "keeps_own_limit", "init_checkpoint"}
    assert listed == registry.all_fields().keys() - recorded | {"workdir"}
