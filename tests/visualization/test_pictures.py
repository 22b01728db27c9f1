"""The figures that `show` draws, and the data behind them."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import are_arrays_identical, create_untrained_run
from matplotlib.colors import to_rgba_array

import dncm
from dncm.machines.nram.visualization.diagram import build_circuit_diagram
from dncm.registry import find_task
from dncm.runtime.files import write_result
from dncm.visualization.picture import render_figure


def test_trained_ntm_picture_matches_teacher(copy_model):
    actual = dncm.show(copy_model, "1 0 1 1")
    expected = dncm.show("ntm/copy", "1 0 1 1")
    np.testing.assert_array_equal(actual.run.heads, expected.run.heads)
    assert actual.run.outputs == expected.run.outputs
    assert actual.run.outputs == ([5, 6, 7, 8, 9], [*(("", bit) for bit in "1011"), ("end",)])


@pytest.mark.parametrize(
    ("name", "prefix"), [("a.png", b"\x89PNG"), ("a.SVG", b"<?xml"), ("a.html", b"<!doc")]
)
def test_save_selects_format_by_suffix(copy_model, tmp_path, name, prefix):
    assert (
        dncm.show(copy_model, [0, 1], soft=True).save(tmp_path / "new" / name).read_bytes().startswith(prefix)
    )


def test_colour_scales_are_fixed():
    picture = dncm.show(dncm.train("ntm/copy", hints="address", steps=0), [0, 1, 1], soft=True)
    tape_image, heads_image = (axes.images[0] for axes in picture.figure().axes[:2])
    assert tape_image.get_clim() == (-1, 1)
    read, write = picture.run.heads[0, :, 1]
    assert 0 < read < read + write < 0.9
    assert heads_image.get_array()[0, 1, 0] == pytest.approx(write)
    assert heads_image.axes.collections[0].get_facecolors()[1, 3] == pytest.approx(read)


def test_figure_is_readable_in_greyscale(copy_model):
    luma = np.array([0.299, 0.587, 0.114])
    tape_axes, heads_axes = dncm.show(copy_model, "1 0 1").figure().axes[:2]
    assert (np.diff(tape_axes.images[0].cmap(np.linspace(0, 1, 9))[:, :3] @ luma) > 0.03).all()
    assert len(heads_axes.collections[0].get_paths()) == 8  # a diamond for each step
    task, machine, _ = create_untrained_run("ntm/copy", heads=8)
    colours = machine.draw(task, (0,), "", task.teachers_of(dncm.NTM)["default"]).colours
    reads, writes = np.split(to_rgba_array(colours)[:, :3] @ luma, 2)
    assert reads.max() + 0.2 < writes.min()


def test_pdf_is_reproducible_and_signed(tmp_path):
    first, second = (render_figure(dncm.show("ntm/copy", "1").figure(), "pdf") for _ in range(2))
    assert first == second
    assert [marker in first for marker in (b"/CIDFontType2", b"/Type3", b"Date")] == [True, False, False]
    write_result(file := tmp_path / "a.pdf", first)
    write_result(file, first)
    assert file.read_bytes() == first
    file.write_bytes(
        first + b"9 0 obj\n<< /Title (Mine) >>\nendobj\nstartxref\n%d\n%%%%EOF" % (len(first) + 35)
    )
    with pytest.raises(dncm.UserError, match="dncm did not write it"):
        write_result(file, first)


def test_downsampling_preserves_head_positions(copy_model):
    image = dncm.show(copy_model, [0, 1] * 250).figure().axes[1].images[0].get_array()
    assert image.max(axis=(1, 2)).min() > 0.9


@pytest.mark.filterwarnings("error:constrained_layout")
@pytest.mark.parametrize("pairs", [1, 8])
def test_teacher_figure_has_no_layout_warning(pairs):
    dncm.show("ntm/copy", "1", heads=pairs).figure().draw_without_rendering()


def test_figure_distinguishes_symbols_from_labels():
    task = replace(
        find_task("ntm/copy"), alphabet=[" ", "end"], teachers={dncm.NTM: store_input_and_emit_end}
    )
    tape_axes, heads_axes = dncm.show(task, [" ", "end"]).figure().axes[:2]
    assert [text.get_text() for text in tape_axes.texts] == ["' '", "end"]
    labels = [(label.get_text(), label.get_fontstyle()) for label in heads_axes.get_yticklabels()]
    assert labels == [("end", "normal"), ("end", "italic")]


@pytest.mark.filterwarnings("error:Glyph")
def test_figure_escapes_missing_glyphs():
    name = "a\U0010fffd"
    cities = ["東京都", "東京駅"]
    teachers = {dncm.NTM: store_input_and_emit_end}
    task = replace(find_task("ntm/copy"), name=name, alphabet=[*cities, "end"], teachers=teachers)
    render_figure(figure := dncm.show(task, cities).figure(), "png")
    assert figure.get_suptitle().startswith(r"a\U0010fffd")
    labels = [label.get_text() for label in figure.axes[0].get_yticklabels()[:2]]
    assert labels in (cities, [ascii(city)[1:-1] for city in cities])


def store_input_and_emit_end(ntm):
    while ntm.symbol is not None:
        ntm.step(write=+1, store=ntm.symbol)
    ntm.step()
    ntm.step(emit="end")


def test_trained_nram_picture_matches_teacher(train_nram_model, tmp_path):
    problem = "3 5 2 0 0 0 0 0"
    teacher = dncm.show("nram/copy", problem)
    assert teacher.memory.values[-1].tolist() == [3, 5, 2, 5, 2, 0, 0, 0]
    for soft in (False, True):
        picture = dncm.show(train_nram_model("nram/copy"), problem, soft=soft)
        assert picture.circuits == teacher.circuits
        assert are_arrays_identical(
            (picture.registers.values, picture.memory.values),
            (teacher.registers.values, teacher.memory.values),
        )
    assert picture.save(tmp_path / "a.html").read_text().count("<svg") == 3
    assert picture.save(tmp_path / "a.png").stat().st_size > 0


def test_circuit_diagram_connects_only_live_modules():
    picture = dncm.show("nram/copy", "3 5 2 0 0 0 0 0")
    boxes, edges, *_ = build_circuit_diagram(picture.circuit_layout, picture.circuits[1])

    def get_box_label(x, y):
        return next(box.label for box in boxes if abs(box.x - x) < 0.3 and abs(box.y - y) < 0.3)

    wires = {(get_box_label(*edge.points[0]), get_box_label(*edge.points[-1]) + edge.label) for edge in edges}
    assert wires == {
        ("r0", "READ"), ("r0", "ADDa"), ("r1", "ADDb"), ("ADD", "WRITEa"),
        ("READ", "WRITEb"), ("r0", "DEC"), ("DEC", "r0'"),
    }  # fmt: skip
    assert len(boxes) == 7


def test_npi_picture_nests_calls_and_flattens_tail_recursion():
    picture = dncm.show("npi/multitask", "96 125", program="add")
    assert [line.text for line in picture.lines if line.depth == 0] == ["ADD"] * 4
    assert [(line.depth, line.text) for line in picture.lines[1:6]] == [
        (1, "ADD1"),
        (2, "ACT write 1 to output"),
        (2, "CARRY"),
        (3, "LSHIFT carry"),
        (4, "ACT move carry left"),
    ]
    assert [row.cells for row in picture.scenes[-1].rows] == ["  96", " 125", " 11 ", " 221"]
    looping = dncm.show("npi/add", "96 125", teacher="looping")
    assert [line for line in looping.lines if line.depth] == [line for line in picture.lines if line.depth]
