"""The pages that `show` writes, in a real browser."""

import json
import re

import numpy as np
import pytest
from helpers import INJECTION_TEXT, create_untrained_run

import dncm

PHONE_WIDTH = 390
DESKTOP_WIDTH = 1280
# Whether at least one element matches, and all matches are inside the window and every enclosing pane.
IS_IN_VIEW_SCRIPT = """elements => elements.length > 0 && elements.every(element => {
  const box = element.getBoundingClientRect(), frames = [new DOMRect(0, 0, innerWidth, innerHeight)];
  for (let pane = element; pane = pane.parentElement.closest(".pane");)
    frames.push(pane.getBoundingClientRect());
  return box.width > 0 && frames.every(frame => box.left > frame.left - 1 && box.right < frame.right + 1
    && box.top > frame.top - 1 && box.bottom < frame.bottom + 1);
})"""


@pytest.fixture
def open_page(open_html_file, tmp_path):
    """A function that saves a picture as HTML, and opens it in the browser."""
    return lambda picture, width=DESKTOP_WIDTH: open_html_file(picture.save(tmp_path / "run.html"), width)


@pytest.fixture
def write_examples(tmp_path):
    """A function that writes (input, output, hint tuples) examples to a file, and returns its path."""

    def write_file(*examples):
        fields = ("t", "channel", "value", "weight")
        with (file := tmp_path / "rows.jsonl").open("w") as lines:
            for problem, answer, hints in examples:
                hint_objects = [dict(zip(fields, hint, strict=False)) for hint in hints]
                print(json.dumps({"input": problem, "output": answer, "hints": hint_objects}), file=lines)
        return file

    return write_file


def go_to_step(page, step):
    page.locator("#slider").fill(str(step))


def get_current_step(page):
    return int(page.locator("#number").input_value())


def get_texts(page, selector):
    return page.locator(selector).all_text_contents()


def get_definitions(page, selector):
    """Return the terms and the descriptions of the <dl> at `selector`."""
    return dict(zip(get_texts(page, f"{selector} dt"), get_texts(page, f"{selector} dd"), strict=True))


def is_in_view(page, *selectors):
    return all(page.locator(selector).evaluate_all(IS_IN_VIEW_SCRIPT) for selector in selectors)


def iterate_viewport_widths(page):
    """Yield once at each viewport width, and then assert that the controls are usable at that width."""
    for width in (PHONE_WIDTH, DESKTOP_WIDTH):
        page.set_viewport_size({"width": width, "height": 700})
        page.evaluate("new Promise(requestAnimationFrame)")
        yield width
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.locator("#slider").bounding_box()["width"] > 280
        assert is_in_view(page, "nav > *")


# Stepping


def test_buttons_and_keys_change_step(open_page, copy_model):
    page = open_page(dncm.show(copy_model, "1 0 1"))
    page.get_by_role("button", name="Forward").click()
    for key in ["Enter", "ArrowRight", "ArrowRight", "ArrowLeft", "ArrowRight", "ArrowRight"]:
        page.keyboard.press(key)
    assert (get_current_step(page), get_texts(page, "#output .value:not(.later)")) == (5, ["1", "0"])
    page.get_by_role("button", name="Back").click()
    assert (get_current_step(page), get_texts(page, "#output .marked")) == (4, ["1"])
    page.locator("#number").fill("6")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Play").click()
    page.wait_for_function("document.querySelector('#output .marked').textContent === 'end'")


@pytest.mark.parametrize(
    ("task", "problem", "selector", "step", "before", "after"),
    [
        ("nram/access", "2 1 3 0 0", "#memory .value", 1, "21300", "31300"),
        ("npi/add", "3 4", "#pad .value", 2, "34", "347"),
    ],
)
def test_slider_updates_nram_and_npi_pages(open_page, task, problem, selector, step, before, after):
    page = open_page(dncm.show(task, problem))
    assert "".join(get_texts(page, selector)) == before
    go_to_step(page, step)
    assert "".join(get_texts(page, selector)) == after


def test_browser_history_restores_step(open_page):
    page = open_page(dncm.show("ntm/copy", "1 0 1 1 0 0"))
    go_to_step(page, 3)
    go_to_step(page, 9)
    page.goto("about:blank")
    page.go_back()
    page.wait_for_selector("body[aria-busy=false]")
    assert (page.locator("#slider").input_value(), get_current_step(page)) == ("9", 9)
    assert get_definitions(page, "#facts")["read"] == "cell 4, which holds 1"


def test_call_tree_preserves_keyboard_focus(open_page):
    page = open_page(dncm.show("npi/add", "96 125"))
    page.get_by_role("button", name="ADD1", exact=True).first.press("Enter")
    assert (get_current_step(page), get_texts(page, ":focus")) == (1, ["ADD1"])
    page.keyboard.press("ArrowRight")
    assert (get_current_step(page), get_texts(page, ":focus")) == (2, ["ACT write 1 to output"])
    page.get_by_role("button", name="Calls within CARRY").first.press("Enter")
    assert (get_current_step(page), page.locator(":focus").get_attribute("aria-expanded")) == (2, "true")


# Hints


def test_unhinted_head_is_not_drawn(open_page, tmp_path):
    file = dncm.export("ntm/copy", tmp_path / "a.jsonl", count=1, hints="corner", sizes=[6])
    page = open_page(dncm.show_hints("ntm", file))
    assert get_definitions(page, "#entries") == {"read": "0, weight 1", "write": "1, weight 1"}
    go_to_step(page, 2)
    assert get_definitions(page, "#entries") == {"read": "no hint", "write": "no hint"}
    assert page.locator(".head.read, .head.write").count() == 0


@pytest.mark.parametrize(
    ("task", "machine", "channel"), [("ntm/associative-recall", "ntm", "read"), ("nram/copy", "nram", "halt")]
)
def test_hint_weights_match_file(open_page, tmp_path, task, machine, channel):
    file = dncm.export(task, tmp_path / "a.jsonl", count=1)
    hints = json.loads(file.read_text())["hints"]
    hint = next(hint for hint in hints if hint["channel"] == channel and "weight" in hint)
    page = open_page(dncm.show_hints(machine, file))
    go_to_step(page, hint["t"])
    assert (
        get_definitions(page, "#entries")[channel]
        == f"{json.dumps(hint['value'])}, weight {hint['weight']:g}"
    )


def test_output_hints_are_separate_from_answer(open_page, write_examples):
    page = open_page(
        dncm.show_hints("ntm", write_examples(("a b c", "a b c", [(0, "write", 1), (5, "output", "c", 0.5)])))
    )
    go_to_step(page, 5)
    assert get_texts(page, "#output .value") == ["c"]
    assert get_definitions(page, "#entries")["output"] == "c, weight 0.5"
    assert get_definitions(page, "#words")["answer"].split() == ["a", "b", "c"]


def test_full_trace_is_replayed_from_selected_line(open_page, write_examples):
    def make_example(move, stored):
        return (
            "a",
            "a",
            [(0, "write-move", move), (0, "store", stored), (2, "output", "a"), (3, "output", None)],
        )

    page = open_page(
        dncm.show_hints("ntm", write_examples(make_example(1, "first"), make_example(0, "second")), line=1)
    )
    assert get_texts(page, "#tapes .value")[:2] == ["", "first"]
    assert get_definitions(page, "#entries")["store"] == "first, weight 1"


def test_long_table_scrolls_to_current_step(open_page, tmp_path):
    file = dncm.export("ntm/copy", tmp_path / "a.jsonl", count=1, hints="value", sizes=[256])
    page = open_page(dncm.show_hints("ntm", file))
    for _ in iterate_viewport_widths(page):
        for step in (200, 256, 3):
            go_to_step(page, step)
            assert get_texts(page, "#table th.marked") == [str(step)]
            assert is_in_view(page, "#table .marked", "#entries")
    page.set_viewport_size({"width": PHONE_WIDTH, "height": 500})
    page.locator("#words dd").last.scroll_into_view_if_needed()
    assert is_in_view(page, "nav > *")


@pytest.mark.parametrize("head_hints", [[], [(1, "write", 2)]])
def test_long_symbol_keeps_current_step_in_view(open_page, write_examples, head_hints):
    long_symbol = "x" * 300
    hints = [(0, "tape", [1, long_symbol]), (1, "tape", [2, "b"]), *head_hints]
    page = open_page(dncm.show_hints("ntm", write_examples(([long_symbol, "b"], [long_symbol], hints))))
    assert get_definitions(page, "#entries")["tape"] == f"1 holds {long_symbol}, weight 1"
    for _ in iterate_viewport_widths(page):
        go_to_step(page, 1)
        assert is_in_view(page, "#tapes .head.write" if head_hints else "#table .marked", "#entries")


@pytest.mark.parametrize("subject", ["ntm", "ntm/copy"])
def test_example_is_drawn_up_to_size_limit(command, write_examples, open_html_file, tmp_path, subject):
    file = write_examples(
        *(([1] * n, [1] * n, [(t, "write", t + 1) for t in range(n)]) for n in (1000, 1001))
    )
    assert command(f"show {subject} --data {file} --out a.html")[0] == 0
    page = open_html_file(tmp_path / "a.html", PHONE_WIDTH)
    go_to_step(page, 999)
    assert (get_definitions(page, "#entries")["write"], get_texts(page, "#table th.marked")) == (
        "1000, weight 1",
        ["999"],
    )
    assert is_in_view(page, ".head.write")
    assert "limit of 1,000 for pictures" in command(f"show {subject} --data {file} --line 2 --out a.html")[2]


# Automatic scrolling


def test_view_follows_heads_and_lists_full_answer(open_page):
    bits = np.random.default_rng(0).integers(2, size=50).tolist()
    page = open_page(dncm.show("ntm/repeat-copy-twice", bits))
    for _ in iterate_viewport_widths(page):
        for step in (30, 90, 140):
            go_to_step(page, step)
            assert is_in_view(
                page, ".head.read", ".head.write", "#output .marked" if step > 50 else "#input .marked"
            )
    assert get_definitions(page, "#words")["answer"].split() == list(map(str, 2 * bits))
    page.goto("about:blank")
    page.go_back()
    page.wait_for_selector("body[aria-busy=false]")
    assert (get_current_step(page), is_in_view(page, ".head.read", "#output .marked")) == (140, True)


def test_long_run_is_compressed_and_replayed_correctly(open_page, tmp_path):
    picture = dncm.show("chomsky/multiplication", [1] * 150 + [2] + [1] * 150)
    page = open_page(picture, PHONE_WIDTH)
    assert picture.steps > 40_000
    assert (tmp_path / "run.html").stat().st_size < 60_000
    for step in (picture.steps - 1, picture.steps // 2):
        go_to_step(page, step)
        cells = [int(re.search(r"\d+", fact)[0]) for fact in get_texts(page, "#facts dd")]
        assert cells == picture.run.heads[step].tolist()
        first, last = map(int, re.findall(r"\d+", page.inner_text("#period")))
        assert last - 6000 < first <= step <= last
        assert is_in_view(page, ".head.read", ".head.write")


@pytest.mark.parametrize(
    ("task", "problem", "pointer_count"),
    [("npi/add", f"{'9' * 20} {'8' * 20}", 4), ("npi/bubblesort", [2, 1] * 12, 3)],
)
def test_view_follows_npi_pointers(open_page, task, problem, pointer_count):
    picture = dncm.show(task, problem)
    page = open_page(picture)
    comparison_steps = [step for step, line in enumerate(picture.lines) if line.text in ("ADD1", "COMPSWAP")]
    for _ in iterate_viewport_widths(page):
        for step in (comparison_steps[0], comparison_steps[19], comparison_steps[-1]):
            go_to_step(page, step)
            assert page.locator(".pointed").count() == pointer_count
            assert is_in_view(page, ".pointed", "[aria-current]")
        assert page.locator("#pad .pane").first.bounding_box()["width"] > 250
    assert get_texts(page, "#outcome") == [picture.outcome]


def test_view_follows_changed_nram_cell(open_page):
    page = open_page(dncm.show("nram/copy", [64, *range(1, 64), *[0] * 64]))
    for _ in iterate_viewport_widths(page):
        for step in (1, 63):
            go_to_step(page, step)
            assert get_texts(page, "#memory .marked") == [str(64 - step)]
            assert is_in_view(page, "#memory .marked", "svg:visible rect")
    assert get_definitions(page, "#words")["answer"].split()[64:] == [*map(str, range(1, 64)), "0"]


# The tape


def test_teacher_tape_renders_symbols_as_text(open_page):
    def store_input_and_emit_end(ntm):
        while ntm.symbol is not None:
            ntm.step(write=+1, store=ntm.symbol)
        ntm.step()
        ntm.step(emit="end")

    symbols = [" ", "a b", "\t", "end", "delim", INJECTION_TEXT]
    task = dncm.Task(
        name=INJECTION_TEXT,
        alphabet=symbols,
        sizes=[1],
        generate=list,
        specification=list,
        teachers={dncm.NTM: store_input_and_emit_end},
    )
    page = open_page(dncm.show(task, symbols))
    go_to_step(page, 8)
    assert get_texts(page, "#tapes .value")[:8] == [
        "",
        " ",
        "a b",
        "U+0009",
        "end",
        "delim",
        INJECTION_TEXT,
        "",
    ]
    assert page.locator("#tapes .space").first.bounding_box()["width"] > 5
    assert [get_texts(page, f"#output {tag}") for tag in ("bdi", "i")] == [["end"], ["end"]]
    assert get_texts(page, "#input .value > i") == ["delim"]
    assert get_texts(page, "h1") == [f"{INJECTION_TEXT}, teacher"]


def test_discrete_model_tape_matches_teacher(open_page):
    picture = dncm.show(dncm.train("ntm/copy", progress=False), "1 0 1")
    expected = dncm.show("ntm/copy", "1 0 1").run
    assert (picture.run.answer, picture.run.outputs) == (expected.answer, expected.outputs)
    np.testing.assert_array_equal(picture.run.heads, expected.heads)
    page = open_page(picture)
    go_to_step(page, 3)
    assert get_texts(page, "#tapes .value")[:6] == ["", "1", "0", "1", "end", ""]


def test_soft_tape_replays_in_both_directions(open_page):
    task, machine, _ = create_untrained_run("ntm/copy", heads=2)
    picture = machine.draw(task, (0, 1, 1), "title")
    tapes = dncm.unroll(machine, machine.episode(task, (0, 1, 1)), ("tape",))["tape"]
    page = open_page(picture)
    for step in (picture.steps - 1, 1, 3):
        go_to_step(page, step)
        titles = page.locator(".vector").evaluate_all("cells => cells.map(cell => cell.title)")
        np.testing.assert_allclose(np.loadtxt(titles), tapes[step], atol=0.01)
    head = picture.run.heads[3, 0]
    assert (
        get_definitions(page, "#facts")["read"] == f"cell {head.argmax()}, with a share of {head.max():.2f}"
    )
