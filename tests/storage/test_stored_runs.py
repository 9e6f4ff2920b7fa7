"""Runs that earlier releases stored. `expected.json` is what they scored a fixed trajectory."""

import json
import shutil

import numpy as np
import pytest

import blade_tpu
from blade_tpu.cli import main
from tests.support import ROOT, assert_close, rows, saved_state

RUNS = sorted((ROOT / "tests/stored_runs").iterdir())
FIRST_FOUR = {"format1", "format1_blade_plus", "format1_controllable", "format2"}


@pytest.mark.parametrize("stored", RUNS, ids=lambda path: path.name)
def test_a_stored_run_opens_and_goes_on_with_no_flag(tmp_path, stored):
    run = shutil.copytree(stored, tmp_path / "run")
    plugin = str(ROOT / "examples/counts.py") if "plugin" in stored.name else ""
    model, old_rows, old_state = blade_tpu.load(run, plugin), rows(run), saved_state(run)
    # The same weights must still mean the same function.
    shape = (4, 1, *model.spec.observation_shape)
    observations = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    actions = [[1], [2], [3]] if stored.name in FIRST_FOUR else [[1], [0], [1]]
    recorded = np.array(json.loads((run / "expected.json").read_text()))
    np.testing.assert_allclose(model.score(observations, actions), recorded, 1e-3, 1e-7)
    assert len(model.evaluate(2)["scores"]) == 2

    frames = 4 * model.config.frames_per_update
    # On a slow machine the clock would split the last row in two.
    flags = [f"--frames={frames}", f"--plugin={plugin}", "--log_seconds=1e6"]
    assert main.run(["train", f"--workdir={run}", *flags]) == 0
    assert rows(run)[: len(old_rows)] == old_rows
    assert (rows(run)[-1]["frames"], old_state["learner.step"]) == (frames, 2)
    if (run / "expected_row.json").exists():  # The last row of that release's own resume.
        expected = json.loads((run / "expected_row.json").read_text())
        assert_close({name: rows(run)[-1][name] for name in expected}, expected, 1e-3)


def test_all_stored_runs_plot_together(tmp_path):
    assert main.run(["plot", f"--workdir={RUNS[0].parent}", f"--out={tmp_path}"]) == 0
    assert len((tmp_path / "final.csv").read_text().splitlines()) == 1 + len(RUNS)


def test_the_earlier_blade_plus_opens_as_blade_with_its_settings():
    config = blade_tpu.load(ROOT / "tests/stored_runs/format3").config
    assert (config.method, config.denoiser_output, config.episodic_memory) == ("blade", "latent", 4)


def test_a_plugins_name_that_became_built_in_is_not_mistaken_for_ours(tmp_path):
    run = shutil.copytree(ROOT / "tests/stored_runs/format2_plugin", tmp_path / "run")
    stored = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(stored | {"method": "e3b"}))
    plugin = tmp_path / "mine.py"
    plugin.write_text((ROOT / "examples/counts.py").read_text().replace('"counts"', '"my_e3b"'))
    assert main.run(["train", f"--workdir={run}", "--frames=96", f"--plugin={plugin}"]) == 0
    assert blade_tpu.load(run, str(plugin)).config.method == "my_e3b"
