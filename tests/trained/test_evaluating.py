"""Evaluating a chosen checkpoint, under chosen conditions."""

import json

import pytest

import blade_tpu
from blade_tpu.cli import main
from tests.support import contents, rows, saved_steps, train

UPDATE = 24  # Frames.
CARTPOLE = {"env": "gym:CartPole-v1", "episode_steps": 60, "eval_episodes": 3}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("run")
    train(workdir, 5, **CARTPOLE, eval_frames=UPDATE, keep_frames=2 * UPDATE - 1)
    train(workdir, 10, **CARTPOLE, eval_frames=0, keep_frames=0, checkpoint_seconds=0)
    return workdir


def test_the_best_checkpoint_survives_a_resume_and_repeats_its_evaluation(run):
    scored = [(row["eval_score"], row["learner_steps"]) for row in rows(run)[:5]]
    assert len({score for score, _ in scored}) > 1
    step = max(scored)[1]
    assert saved_steps(run) == sorted({step, 2, 4, 8, 9, 10})
    in_training = json.loads((run / f"evaluations/{step * UPDATE}.json").read_text())
    assert blade_tpu.load(run, checkpoint="best").evaluate(3) == in_training


def test_other_conditions_give_other_episodes_and_files_of_their_own(run):
    before = contents(run)
    for flags in ("", "--checkpoint=2", "--seed=5", "--noise=sticky --sticky_probability=1"):
        assert main.run(["evaluate", f"--workdir={run}", "--episodes=3", *flags.split()]) == 0
    after = contents(run)
    assert before.items() < after.items()
    new = {path.name: json.loads(after[path]) for path in after.keys() - before.keys()}
    assert new.keys() == {
        "evaluation.json",
        "48-none-seed0-episodes3.json",
        "240-none-seed5-episodes3.json",
        "240-sticky-sticky_probability=1.0-seed0-episodes3.json",
    }
    assert len({tuple(result["scores"]) for result in new.values()}) == 4


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--noise=tv", "inputs, from a vector of 4 to a vector of 12, and its actions, from 2"),
        ("--noise=pixel", "needs images"),
        ("--noise=stiky", "Did you mean sticky?"),
        ("--sticky_probability=0.5", "not a setting of --noise=none"),
        ("--seed=-1", "--seed must be 0 or more"),
        ("--checkpoint=first", "no checkpoint 'first'"),
    ],
)
def test_what_cannot_be_evaluated_gets_one_line(run, capsys, flags, message):
    before = contents(run)
    assert main.run(["evaluate", f"--workdir={run}", flags]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert contents(run) == before
