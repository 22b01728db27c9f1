"""Reports, in a real browser."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import FORMAT_1, INJECTION_TEXT, make_sweep_results

import dncm
from dncm.experiments.sweeps.directory import SweepDirectory
from dncm.experiments.sweeps.records import Scoring, SizeScore


def test_report_escapes_text_and_sorts_tables(open_html_file, command, tmp_path):
    directory = SweepDirectory(tmp_path / "out")
    with directory.lock_for_writing():
        directory.write_scoring(Scoring())
        for result in make_sweep_results() + make_sweep_results(INJECTION_TEXT):
            directory.add_result(result)
    assert command("report out")[:2] == (0, f"{Path('out/report.html')}\n")
    assert {"all-heat-map.svg", "ntm-copy-success.png", "ntm-copy-sizes.svg"} <= {
        file.name for file in tmp_path.glob("out/figures/*")
    }
    assert r"\$\textbackslash x\_\{ \& \\" in (tmp_path / "out/figures/ntm-copy-errors.tex").read_text()

    page = open_html_file(tmp_path / "out/report.html")
    assert page.locator("h2").all_inner_texts() == ["All tasks", INJECTION_TEXT, "ntm/copy"]
    assert page.locator("td").last.inner_text() == INJECTION_TEXT
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
    page.get_by_role("link", name="ntm/copy").click()
    assert page.evaluate("scrollY") > 500
    table = page.locator("table").nth(2)
    corner = table.locator("tbody tr").first.locator("td").all_inner_texts()
    assert dict(zip(table.locator("th").all_inner_texts(), corner, strict=True)) == {
        "cell": "corner", "successes": "6/7", "95% interval": "49–97%", "accuracy": "85.7%", "updates": "300",
        "errors": "", "baseline": "none", "won": "4", "lost": "1", "p": "0.38",
    }  # fmt: skip
    for order in (["read", "none", "corner"], ["corner", "none", "read"]):
        table.get_by_role("button", name="successes").click()
        assert table.locator("td:first-child").all_inner_texts() == order

    next(tmp_path.glob("out/runs/*")).write_text("{")
    assert "Delete it, and the sweep runs that one again" in command("report out")[2]


def test_report_draws_learning_curves(open_html_file, command, copy_run, tmp_path):
    for name, source in {"new": copy_run, "old": FORMAT_1 / "nram-access"}.items():
        shutil.copytree(source, tmp_path / name)
    assert command("report new old")[0] == 0
    assert open_html_file(tmp_path / "new/report.html").locator("td:nth-child(2)").all_inner_texts() == [
        "ntm/copy",
        "nram/access",
    ]
    assert dncm.load("new").step == 600
    assert "neither a sweep nor a run" in command("report new missing")[2]


LONG_NAME = "an LSTM controller with two layers, trained with a cosine schedule, "
CROWDED_CELLS = {
    "settings": [
        {"density": density, "learning_rate": rate} for density in (0.1, 1) for rate in (0.003, 1e-5)
    ],
    "long names": [
        {"variant": LONG_NAME + "then " * repeat_count, "density": d}
        for repeat_count in (0, 1, 30)
        for d in (0.1, 1)
    ],
    "Japanese": [{"variant": name} for name in ("基準モデル", "注意機構あり", "\U0010fffd in no font")],
}
# Each text of a Matplotlib SVG is a group that starts with a comment of its words.
FIND_LAYOUT_DEFECTS = """() => {
    const page = document.documentElement.getBoundingClientRect(), defects = [];
    const texts = [...document.querySelectorAll("g[id^=text_]")].map(
        group => [group.innerHTML.match(/<!--(.*?)-->/)?.[1], group.getBoundingClientRect()]);
    const overlaps = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    texts.forEach(([words, box], index) => {
        if (box.left < page.left || box.right > page.right || box.top < page.top || box.bottom > page.bottom)
            defects.push([words, "cropped"]);
        for (const [others, other] of texts.slice(index + 1))
            if (overlaps(box, other)) defects.push([words, others]);
    });
    return texts.length > 5 ? defects : ["no texts"];
}"""


@pytest.mark.filterwarnings("error")  # Matplotlib warns of a missing glyph and of a collapsed layout
@pytest.mark.parametrize("name", CROWDED_CELLS)
def test_figure_labels_are_not_cropped_or_overlapping(open_html_file, tmp_path, name):
    directory = SweepDirectory(tmp_path / "out")
    first = make_sweep_results()[0]
    with directory.lock_for_writing():
        directory.write_scoring(Scoring())
        for values in CROWDED_CELLS[name]:
            settings = first.cell.settings | {"hints": "read"} | values
            cell = first.cell.model_copy(
                update={"variant": settings.pop("variant", "default"), "settings": settings}
            )
            scores = [SizeScore(size=size) for size in (5, 6, 100, 1000)]
            directory.add_result(first.model_copy(update={"cell": cell, "scores": scores}))
    page = open_html_file(dncm.report(directory.path))
    captions = " ".join(page.locator("figcaption").all_inner_texts())
    assert ("[1] is " in captions) == (name != "settings")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert min(page.evaluate("[...document.images].map(image => image.width / image.naturalWidth)")) > 0.7
    figures = sorted(directory.path.glob("figures/*.svg"))
    assert not any("mathdefault" in figure.read_text(encoding="utf-8") for figure in figures)
    assert [open_html_file(figure).evaluate(FIND_LAYOUT_DEFECTS) for figure in figures] == [[]] * 3


def test_figure_has_csv_and_does_not_overwrite_user_files(command, tmp_path):
    directory = SweepDirectory(tmp_path / "out")
    with directory.lock_for_writing():
        directory.write_scoring(Scoring())
        for result in make_sweep_results():
            directory.add_result(result)
    assert command("report out")[0] == command("report out")[0] == 0
    figure = tmp_path / "out/figures/ntm-copy-success.pdf"
    numbers = pd.read_csv(figure.with_suffix(".csv"), index_col="label").loc["corner"]
    assert numbers[["seeds", "mean", "low", "high"]].tolist() == pytest.approx(
        [7, 85.71, 48.69, 97.43], abs=0.01
    )
    assert figure.read_bytes().startswith(b"%PDF")
    figure.write_bytes(b"%PDF of my own")
    assert "dncm did not write it" in command("report out")[2]
    assert figure.read_bytes() == b"%PDF of my own"
    figure.unlink()
    assert command("report out")[0] == 0
    figure.unlink()
    figure.with_suffix(".csv").write_text("mine")
    assert (command("report out")[0], figure.with_suffix(".csv").read_text()) == (2, "mine")
