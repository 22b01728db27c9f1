"""Writes figures and tables as one offline page, and each as a separate file for use in a paper."""

import base64
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from dncm.experiments.sweeps.formatting import format_csv
from dncm.runtime.files import check_replaceable, write_result
from dncm.visualization.labels import make_readable
from dncm.visualization.picture import render_figure, render_page

FIGURES_DIRECTORY = "figures"
_PAGE_FILENAME = "report.html"
_LATEX_ESCAPES = str.maketrans(  # the characters that pandas does not escape
    {
        character: f"{{{character}}}" for character in "[]*"
    }  # after a line break, LaTeX would parse them as its options
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "λ": r"$\lambda$", "–": "--"}
    | dict.fromkeys("\r\n", " ")
)
_LATEX_RULES: Any = [
    {"selector": f"{position}rule", "props": ":hline;"} for position in ("top", "mid", "bottom")
]
type _FileWriter = Callable[[Path, Mapping[str, bytes]], None]  # takes a stem, and the contents by suffix


class Chart(NamedTuple):
    """A figure of a report.

    Attributes:
        name: Determines the names of its files.
        inches: Its width and height. It grows if its labels do not fit.
        draw: Draws on a figure, and returns the plotted numbers.
    """

    name: str
    caption: str
    inches: tuple[float, float]
    draw: Callable[[Figure], pd.DataFrame]


class TextTable(NamedTuple):
    """A table of a report, whose cells `texts` are already formatted."""

    name: str
    caption: str
    texts: pd.DataFrame


class Section(NamedTuple):
    heading: str
    items: Sequence[Chart | TextTable]


def write_page(directory: Path, heading: str, introduction: str, sections: Sequence[Section]) -> Path:
    """Write report.html to `directory`, and each figure and table to its own file. Return the page's path."""
    page_path = directory / _PAGE_FILENAME
    check_replaceable(page_path)
    had_page = page_path.is_file()

    def write_files(stem: Path, files: Mapping[str, bytes]) -> None:
        contents = {stem.with_suffix(f".{suffix}"): content for suffix, content in files.items()}
        for path, content in contents.items():  # check all first: a CSV counts as dncm's if its PDF is signed
            # Older releases did not sign these figures, so an existing page identifies them as dncm's.
            is_generated = had_page and path.suffix in (".png", ".svg", ".tex")
            if not is_generated and path.is_file() and path.read_bytes() != content:
                check_replaceable(path)
        for path, content in contents.items():
            write_result(path, content, skip_signature_check=True)

    used_stems: set[str] = set()
    rendered_sections = []
    for section in sections:
        items = []
        for item in section.items:
            stem = re.sub(r"[^a-z0-9]+", "-", item.name.lower()).strip("-")[-80:]
            while stem in used_stems:
                stem += "-2"
            used_stems.add(stem)
            path = directory / FIGURES_DIRECTORY / stem
            if isinstance(item, Chart):
                variables = _save_chart(item, path, write_files)
            else:
                variables = _save_table(item, path, write_files)
            items.append({"caption": item.caption, "stem": stem, **variables})
        rendered_sections.append({"heading": section.heading, "parts": items})
    html = render_page(
        "experiments/reports/report.html",
        heading,
        None,
        introduction=introduction,
        sections=rendered_sections,
    )
    write_result(page_path, html.encode(errors="replace"))
    return page_path


def _save_chart(chart: Chart, stem: Path, write_files: _FileWriter) -> dict[str, object]:
    """Write `chart` in each format, and return its variables for the page's template."""
    with matplotlib.rc_context({"text.parse_math": False, "savefig.dpi": 150}):
        figure = Figure(figsize=chart.inches, layout="constrained")
        numbers = chart.draw(figure)
        keys = make_readable(figure)
        figure.draw_without_rendering()
        figure.set_layout_engine("none")  # one layout pass serves all formats
        files = {suffix: render_figure(figure, suffix) for suffix in ("png", "svg", "pdf")}
    write_files(stem, files | {"csv": format_csv(numbers.round(4)).encode(errors="replace")})
    return {"svg": base64.b64encode(files["svg"]).decode(), "inches": figure.get_figwidth(), "key": keys}


def _save_table(table: TextTable, stem: Path, write_files: _FileWriter) -> dict[str, object]:
    """Write `table` as LaTeX, and return its variables for the page's template."""
    columns = list(table.texts.columns)
    rows = table.texts.to_numpy().tolist()
    texts = pd.DataFrame(rows, columns=columns).map(str)
    styled = texts.style.format(_escape_latex, escape="latex").format_index(
        _escape_latex, escape="latex", axis=1
    )
    latex = styled.hide().set_table_styles(_LATEX_RULES).to_latex(column_format="l".ljust(len(columns), "r"))
    write_files(stem, {"tex": latex.encode(errors="replace")})
    return {"columns": columns, "rows": rows}


def _escape_latex(text: object) -> str:
    return str(text).translate(_LATEX_ESCAPES)
