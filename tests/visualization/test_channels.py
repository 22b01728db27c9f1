"""The default picture of a machine's channels."""

import numpy as np
import pytest

import dncm


def test_panels_match_model_run(open_html_file, tmp_path):
    model = dncm.train("ntm/copy", machine="memory-network", hints="attention", steps=300, progress=False)
    picture = dncm.show(model, "0 1 1")
    output, attention = picture.panels
    assert picture.outcome == "0 1 1 → 0 1 1"
    assert [output.options[choice] for choice in output.values.argmax(axis=1)[4:]] == [
        ("", "0"),
        ("", "1"),
        ("", "1"),
        ("end",),
    ]
    assert attention.values.argmax(axis=1)[3:7].tolist() == [0, 1, 2, 3]
    assert np.isnan(output.values[:4]).all()
    np.testing.assert_allclose(attention.values.sum(axis=1), 1, rtol=1e-5)
    page = open_html_file(picture.save(tmp_path / "run.html"), 390)
    page.locator("#table tbody tr").nth(5).click()
    assert page.locator("#entries dd").first.inner_text().startswith("1, probability")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.parametrize(
    ("task", "machine", "problem"), [("nram/increment", "dngpu", "1 2 0 0"), ("npi/add", "seq2seq", "1 2")]
)
def test_untrained_baselines_are_drawn(task, machine, problem, tmp_path):
    picture = dncm.show(dncm.train(task, machine=machine, width=6, steps=0, progress=False), problem)
    assert [panel.name for panel in picture.panels] == (
        ["state", "saturation"] if machine == "dngpu" else ["output"]
    )
    assert picture.save(tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_teacher_without_draw_method_gives_hint_table():
    picture = dncm.show("ntm/copy", "1 0", machine="memory-network")
    assert picture.columns == ["step", "attention"]
    assert [row[1] for row in picture.rows[2:]] == ["0", "1", "2"]
