import re
from pathlib import Path

import pytest
from helpers import MISSING_DIRECTORY

import dncm
from dncm.experiments.papers.reproduce import EXPERIMENTS
from dncm.experiments.reports.page import Chart, Section, write_page
from dncm.experiments.sweeps.grid import BASELINE_SETTINGS, plan_cells
from dncm.experiments.sweeps.records import Result, SizeScore
from dncm.experiments.sweeps.results import Results


def test_reproduce_prints_published_and_measured_values(command, tmp_path):
    status, stdout, _ = command("reproduce fig1 --out out --seeds 1 --steps 100 --workers 1")
    assert status == 0
    assert re.search(r"read hints on 10% of examples: generalises +100% +0% \(0/1\)", stdout)
    assert (tmp_path / "out/figures/fig1.png").stat().st_size > 10_000
    assert "Did you mean 'fig8" in command("reproduce fig8 --out other")[2]


@pytest.mark.parametrize("name", [name for name in EXPERIMENTS if name not in ("fig1", "fig6")])
def test_each_experiment_resolves_compares_and_draws(name, tmp_path):
    experiment = EXPERIMENTS[name]
    planned, notes = plan_cells(experiment.grids, 1, experiment.scoring, MISSING_DIRECTORY)
    measures = {"addition, single": 50.0} if name == "npi-table" else {}
    results = Results(
        Result(
            cell=entry.cell,
            seed=0,
            scores=[SizeScore(size=size, accuracy=0.5, symbol_accuracy=0.5) for size in entry.sizes],
            measures=measures,
        )
        for entry in planned
    )
    assert notes == []
    measured = [value for _, _, value, *_ in experiment.compare(results)]
    assert measured[0] in ("50%", "50.0%", "0% (0/1)", "50.0 (50.0)")
    assert "nan" not in str(measured)
    chart = Chart(name, "", experiment.inches, lambda figure: experiment.draw_figure(results, figure))
    assert write_page(tmp_path, "", "", [Section("", [chart])]).stat().st_size > 10_000


@pytest.mark.parametrize(
    ("run", "name"), [("ntm", "fig4"), ("nram", "fig7"), ("dngpu", "fig8a"), ("stacked", "npi-addition")]
)
def test_documented_commands_match_experiment_cells(run, name, command, monkeypatch):
    manual = (Path(__file__).parents[3] / "docs/explanation/papers.md").read_text(encoding="utf-8")
    line = re.search(rf"^dncm (train .* --out runs/{run} .*)", manual, re.MULTILINE)[1]
    requested_specs = []

    def record_specs(specs, *_, **__):
        requested_specs.extend(specs)
        raise dncm.UserError("Stopped.")

    monkeypatch.setattr("dncm.training.driver.train_runs", record_specs)
    assert command(line)[0] == 2
    config = requested_specs[0].to_config()
    settings = {key: value for key, value in config.settings.items() if key != "seed"}
    if settings["hints"] == "none":
        settings |= BASELINE_SETTINGS
    planned, _ = plan_cells(EXPERIMENTS[name].grids, 1, EXPERIMENTS[name].scoring, MISSING_DIRECTORY)
    assert settings in [entry.cell.settings for entry in planned if entry.cell.task == config.task]


def test_figure_5_pairs_cells_with_published_rates():
    experiment = EXPERIMENTS["fig5"]
    successful_settings = {"hints": "read", "density": 0.1, "hint_weight": 0.3}
    planned, _ = plan_cells(experiment.grids, 1, experiment.scoring, MISSING_DIRECTORY)
    results = Results(
        Result(
            cell=entry.cell,
            seed=0,
            scores=[SizeScore(size=1)],
            success=successful_settings.items() <= entry.cell.settings.items(),
        )
        for entry in planned
    )
    rows = [row for row in experiment.compare(results) if row[2] == "100% (1/1)"]
    assert (len(planned), rows) == (97, [("read, density 0.1, weight 0.3", "70%", "100% (1/1)")])
