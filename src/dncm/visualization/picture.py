"""The base class of what `show` returns, and the rendering of figures and pages."""

import abc
import base64
import io
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

lazy import jinja2
lazy import matplotlib
lazy from matplotlib.figure import Figure, FigureBase

from dncm.core.errors import UserError
from dncm.runtime.files import write_result
from dncm.runtime.signatures import FIGURE_METADATA
lazy from dncm.visualization.labels import apply_font_fallbacks


class Picture(abc.ABC):
    """One run of a machine, as a figure or as a page. It displays itself in a notebook.

    A subclass defines `draw_on`, and may define `html` and `inches`.

    Examples:
        >>> class Line(dncm.Picture):
        ...     def draw_on(self, figure):
        ...         figure.add_subplot().plot([0, 1, 2, 0])
        >>> Line().save("line.png").name
        'line.png'
    """

    @abc.abstractmethod
    def draw_on(self, figure: FigureBase) -> None:
        """Draw the whole run on a Matplotlib `figure` or subfigure."""

    def html(self) -> str:
        """Return a self-contained HTML page. By default it has the figure, and any attribute `title`."""
        title = getattr(self, "title", "A run")
        return render_page("visualization/page.html", title, None, svg=render_base64_svg(self.figure()))

    @property
    def inches(self) -> tuple[float, float]:
        """The figure's width and height, in inches."""
        return 7.5, 6.5

    def figure(self) -> Figure:
        """Return a new Matplotlib figure of the run."""
        figure = Figure(figsize=self.inches, layout="constrained", dpi=110)
        self.draw_on(figure)
        apply_font_fallbacks(figure)
        return figure

    def save(self, path: str | PathLike[str]) -> Path:
        """Write a .png, .svg or .html file to `path`, and return that. It overwrites only dncm's files."""
        path = Path(path)
        file_format = get_picture_format(path)
        content = (
            self.html().encode(errors="replace")
            if file_format == "html"
            else render_figure(self.figure(), file_format)
        )
        write_result(path, content)
        return path

    def _repr_png_(self) -> bytes:
        return render_figure(self.figure(), "png")


def render_figure(figure: Figure, file_format: str) -> bytes:
    """Return `figure` in the `file_format` "png", "svg" or "pdf". The bytes are reproducible."""
    # Publishers reject the Type 3 fonts that are Matplotlib's default. 42 is TrueType.
    with matplotlib.rc_context({"pdf.fonttype": 42, "svg.hashsalt": "dncm"}):
        figure.savefig(buffer := io.BytesIO(), format=file_format, metadata=FIGURE_METADATA[file_format])
    return buffer.getvalue()


def render_base64_svg(figure: Figure) -> str:
    """Return `figure` as SVG in Base64, to embed in a page."""
    return base64.b64encode(render_figure(figure, "svg")).decode()


def render_page(template: str, heading: str, run: Mapping[str, object] | None, **values: object) -> str:
    """Render a Jinja template that extends visualization/page.html.

    Args:
        template: The template's path, relative to the dncm package.
        heading: The page's title.
        run: The JSON data that the page's script receives as `run`, with any `PackedData` unpacked. It must
            have the key "steps". With None, the page has no script and no controls.
        values: Additional template variables.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dncm", ""), autoescape=True, trim_blocks=True
    )
    return environment.get_template(template).render(heading=heading, run=run, **values)


def get_picture_format(path: Path) -> str:
    """Return "png", "svg" or "html" from the suffix of `path`. Raise `UserError` for any other suffix."""
    file_format = path.suffix.lower().removeprefix(".")
    if file_format not in ("png", "svg", "html"):
        raise UserError(
            f"The path {path} has no supported picture format. Use the suffix .png, .svg or .html."
        )
    return file_format
