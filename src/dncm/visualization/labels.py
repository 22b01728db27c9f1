"""User-defined text in figures: font fallback, line wrapping, and enough space to avoid overlaps."""

import re
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from operator import attrgetter
from typing import cast

from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator

_MAX_LABEL_COLUMNS = 34
_MAX_TITLE_COLUMNS = 60
_MAX_WRAPPED_LINES = 3
_LABEL_GAP_INCHES = 0.06
_MIN_AXES_INCHES = 2.4, 0.5  # width and height
_MIN_MARGIN_INCHES = 0.5, 0.8


def apply_font_fallbacks(figure: Figure) -> None:
    """Add installed fonts to each text for the glyphs that the default font lacks, such as Japanese ones."""
    for axis in (axis for axes in figure.axes for axis in _iterate_labelled_axes(axes)):
        labels = [label.get_text() for label in axis.get_ticklabels()]
        escaped_labels = list(map(escape_missing_glyphs, labels))
        if escaped_labels != labels:  # drawing would undo `set_text` on a tick label
            axis.set_ticklabels(escaped_labels)
    for text in figure.findobj(Text):
        text.set_text(escape_missing_glyphs(text.get_text()))
        families = set(filter(None, map(_find_font_family, set(text.get_text()))))
        if fallbacks := families - {_get_default_font().family_name}:
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *sorted(fallbacks)])))


def escape_missing_glyphs(text: str) -> str:
    """Replace each character that no installed font has by its Python escape. A figure would draw a box."""
    return "".join(char if char.isascii() or _find_font_family(char) else ascii(char)[1:-1] for char in text)


def make_readable(figure: Figure) -> dict[str, str]:
    """Wrap the labels, titles and legends of `figure`, and enlarge it until they do not overlap.

    Text that is too long, or that no installed font has, is replaced by a footnote key such as "[1]".

    Returns:
        The replaced text for each key.
    """
    key_by_text: dict[str, str] = {}

    def assign_key(text: str) -> str:
        return key_by_text.setdefault(text, f"[{len(key_by_text) + 1}]")

    for axes in figure.axes:
        for axis in _iterate_labelled_axes(axes):
            labels = [label.get_text() for label in axis.get_ticklabels()]
            axis.set_ticklabels([_wrap_text(label, _MAX_LABEL_COLUMNS, assign_key) for label in labels])
        axes.title.set_text(_wrap_text(axes.get_title(), _MAX_TITLE_COLUMNS, assign_key))
    for legend in filter(None, [*figure.legends, *(axes.get_legend() for axes in figure.axes)]):
        for text in legend.get_texts():
            text.set_text(_wrap_text(text.get_text(), _MAX_LABEL_COLUMNS, assign_key))
    apply_font_fallbacks(figure)
    _enlarge_figure(figure)
    return {key: text for text, key in key_by_text.items()}


def _wrap_text(text: str, max_columns: int, assign_key: Callable[[str], str]) -> str:
    if missing_chars := "".join(char for char in set(text) if char != "\n" and not _find_font_family(char)):
        text = re.sub(f"[{re.escape(missing_chars)}]+", lambda match: assign_key(match[0]), text)
    lines = []
    for line in text.split("\n"):
        wrapped = textwrap.wrap(line, max_columns) if len(line) > max_columns else [line]
        if len(wrapped) > _MAX_WRAPPED_LINES:
            wrapped = [wrapped[0], f"… {assign_key(line.strip())} …", wrapped[-1]]
        lines += wrapped
    return "\n".join(lines)


def _iterate_labelled_axes(axes: Axes) -> Iterator[Axis]:
    """Yield the x axis and the y axis of `axes`, if their ticks are set explicitly."""
    return (axis for axis in (axes.xaxis, axes.yaxis) if isinstance(axis.get_major_locator(), FixedLocator))


def _enlarge_figure(figure: Figure) -> None:
    """Enlarge `figure` to fit its labels. This precedes the layout, which fails if they leave it no space.

    Each size is a width and a height, in inches.
    """
    figure_size = list(figure.get_size_inches())
    for axes in figure.axes:
        if not (subplot_spec := axes.get_subplotspec()) or axes.get_figure() is not figure:
            continue
        axes_size = list(_MIN_AXES_INCHES)
        margin_size = list(_MIN_MARGIN_INCHES)
        for axis in _iterate_labelled_axes(axes):
            along = int(axis is axes.yaxis)
            across = 1 - along
            label_sizes = [_measure_inches(label) for label in axis.get_ticklabels()]
            tick_spacing = max(size[along] + _LABEL_GAP_INCHES for size in label_sizes)
            axes_size[along] = max(axes_size[along], len(label_sizes) * tick_spacing)
            margin_size[across] += max(size[across] for size in label_sizes)
        if legend := axes.get_legend():
            width, height = _measure_inches(legend)
            axes_size[1] = max(axes_size[1], height)
            margin_size[0] += width
        axes_size[0] = max(axes_size[0], _measure_inches(axes.title)[0])
        row_count, column_count = subplot_spec.get_gridspec().get_geometry()
        for along, count in enumerate((column_count, row_count)):
            figure_size[along] = max(figure_size[along], count * (axes_size[along] + margin_size[along]))
    for width, height in map(_measure_inches, figure.legends):
        figure_size = [max(figure_size[0], width + 0.2), figure_size[1] + height]
    figure.set_size_inches(*figure_size)


def _measure_inches(artist: Artist) -> tuple[float, float]:
    extent = artist.get_window_extent()
    dpi = cast(Figure, artist.get_figure()).dpi
    return extent.width / dpi, extent.height / dpi


@cache
def _get_default_font() -> FT2Font:
    return font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))


@cache
def _find_font_family(char: str) -> str | None:
    """Return the name of an installed font that has `char`, preferably the default font, or None."""
    if _get_default_font().get_char_index(ord(char)):
        return _get_default_font().family_name
    if not char.isprintable():
        return None
    for font in sorted(font_manager.fontManager.ttflist, key=attrgetter("name")):
        with suppress(OSError, RuntimeError):  # the file may have been deleted since Matplotlib listed it
            if not font.name.startswith("Last Resort") and FT2Font(font.fname).get_char_index(ord(char)):
                return font.name
    return None
