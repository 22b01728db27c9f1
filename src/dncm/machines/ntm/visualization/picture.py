"""An NTM's run as the paper's Figures 1 and 6, and as a page to step through.

Every colour scale is fixed, so that a blurred head or a weak write is visible as such. No scale depends on
hue: values go from dark to light, and read heads differ from write heads in lightness and in shape.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
from jaxtyping import Float, Int, Shaped
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize, to_rgb
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator

from dncm.core.fields import Option
from dncm.core.types import Json
from dncm.machines.ntm.tape import list_head_names
from dncm.machines.ntm.visualization.recording import (
    NO_HINT,
    Recording,
    StoredSymbols,
    TokenTrack,
    WrittenVectors,
)
from dncm.visualization.compression import encode_categories, pack_integers, pack_json
from dncm.visualization.picture import Picture, render_page
from dncm.visualization.rich_text import (
    DELIMITER_MARK,
    Phrase,
    format_phrase,
    get_font_style,
    make_symbol_phrase,
    truncate_text,
)
from dncm.visualization.tables import StepTable

_READ_COLOURS = "#f2680c", "#e63fc0", "#a88a00", "#ff3b30", "#a763f0", "#a8743c", "#e0607e", "#6f9a00"
_WRITE_COLOURS = "#ffffff", "#8fe8ff", "#a6ffa0", "#c4ceff", "#fff59e", "#ffd0f0", "#8fffdc", "#d0d6de"
_MAX_LABELLED_STEPS = 64
_MAX_LABELLED_VALUES = 16
_MIN_VISIBLE_WEIGHT = 1e-3
_MIN_REPLAYED_WEIGHT = 2e-6  # small, since thousands of weak writes accumulate
_MAX_PIXELS = 256  # along an axis of a pane
_MAX_MARKERS = 128  # along an axis. With more, the cells are too small for markers
_MAX_STEPS = 6000  # in a pane. More sweeps over the tape would merge into one colour
_DIAMOND = np.array([(-0.5, 0), (0, -0.5), (0.5, 0), (0, 0.5)])


@dataclass(frozen=True, eq=False, repr=False)
class TapePicture(Picture):
    """The writes of each step, beside the heads' positions. The page also lists the `hints` of a file."""

    title: str
    run: Recording
    hints: StepTable | None = None

    def __repr__(self) -> str:
        return f"<Picture of {self.heading}: {self.steps} steps>"

    def with_hints(self, hints: StepTable) -> TapePicture:
        return replace(self, hints=hints.prepend_channels(self.head_names))

    def label_cell_options(self, field: str, options: Sequence[Option]) -> TapePicture:
        """Return a copy that labels a soft discrete NTM's cells by the `options` of `field`."""
        names = [
            (name.removeprefix(field), "(...)" if isinstance(value, tuple) else str(value))
            for name, value in options
        ]
        writes = cast(WrittenVectors, self.run.writes)._replace(names=names)
        return replace(self, run=self.run._replace(writes=writes))

    @property
    def steps(self) -> int:
        return len(self.run.heads)

    @property
    def heading(self) -> str:
        return (
            f"{self.title} (did not halt in {self.steps:,} steps)" if self.run.answer is None else self.title
        )

    @property
    def head_names(self) -> Sequence[str]:
        return list_head_names(self.run.heads.shape[1] // 2)

    @property
    def colours(self) -> list[str]:
        pair_count = len(self.head_names) // 2
        return [*_READ_COLOURS[:pair_count], *_WRITE_COLOURS[:pair_count]]

    @cached_property
    def _used_cell_count(self) -> int:
        """The number of cells up to the last that a head visits, plus one."""
        heads = self.run.heads
        writes = self.run.writes
        if heads.ndim == 3:
            last_cell = max(
                np.flatnonzero(heads.max(axis=(0, 1)) > _MIN_VISIBLE_WEIGHT), default=self.run.cells
            )
        else:
            last_cell = max(
                heads.max(), writes.cells.max(initial=0) if isinstance(writes, StoredSymbols) else 0
            )
        return min(self.run.cells, int(last_cell) + 2)

    def draw_on(self, figure: FigureBase) -> None:
        notes = ["only what is hinted"] if self.run.only_hints else []
        if self.steps > _MAX_STEPS:
            notes.append(f"the first {_MAX_STEPS:,} of {self.steps:,} steps")
        figure.suptitle("\n".join([self.heading, *notes]), parse_math=False)
        replace(self, run=self.run.truncate_steps(_MAX_STEPS))._draw_panes(figure)

    def _draw_panes(self, figure: FigureBase) -> None:
        head_count = len(self.colours)
        grid = figure.add_gridspec(
            2, 1 + head_count, width_ratios=[head_count, *[3] * head_count], height_ratios=[40, 1]
        )
        written = figure.add_subplot(grid[0, 0])
        heads = figure.add_subplot(grid[0, 1:])
        written.set(title="Written to the tape", xticks=[])
        if isinstance(self.run.writes, StoredSymbols):
            self._draw_symbols(written, self.run.writes)
        else:
            self._draw_vectors(written, self.run.writes)
            values = ScalarMappable(Normalize(-1, 1), "cividis")
            figure.colorbar(values, figure.add_subplot(grid[1, 0]), orientation="horizontal", label="value")
        has_markers = max(self.steps, self._used_cell_count) <= _MAX_MARKERS
        self._draw_heads(heads, has_markers)
        self._label_steps(written, heads)

        for index, (name, colour) in enumerate(zip(self.head_names, self.colours, strict=True)):
            shades = LinearSegmentedColormap.from_list(name, ["black", colour])
            weights = ScalarMappable(Normalize(0, 1), shades)
            marker = "■" if name.startswith("write") else "◆"
            label = f"{marker} {name}" if has_markers else name
            bar = figure.add_subplot(grid[1, 1 + index])
            figure.colorbar(weights, bar, orientation="horizontal", label=label, ticks=[0, 1])
            bar.xaxis.label.set_rotation(90 if head_count > 4 else 0)

    def _show_image(
        self,
        axes: Axes,
        image: Shaped[np.ndarray, "rows columns ..."],
        column_count: int,
        cmap: str | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
    ) -> None:
        extent = -0.5, column_count - 0.5, self.steps - 0.5, -0.5
        axes.imshow(
            image, aspect="auto", interpolation="nearest", extent=extent, cmap=cmap, vmin=vmin, vmax=vmax
        )

    def _draw_vectors(self, axes: Axes, writes: WrittenVectors) -> None:
        added = writes.add.reshape(self.steps, -1) if writes.add.size else np.zeros((1, 1))
        self._show_image(axes, added, added.shape[1], cmap="cividis", vmin=-1, vmax=1)
        if len(writes.names) == added.shape[1] <= _MAX_LABELLED_VALUES:
            _set_tick_labels(axes.xaxis, range(added.shape[1]), writes.names, rotation=90, size=8)

    def _draw_symbols(self, axes: Axes, stores: StoredSymbols) -> None:
        """Draw each stored symbol at its step or, for a long run, one column for each symbol."""
        if self.steps > _MAX_LABELLED_STEPS:
            columns = max(len(stores.texts), 1)
            marks = _rasterize_points(stores.steps, self.steps, stores.codes, columns)
            self._show_image(axes, marks, columns, cmap="Greys", vmin=0, vmax=1)
            if len(stores.texts) <= _MAX_LABELLED_VALUES:
                _set_tick_labels(
                    axes.xaxis,
                    range(len(stores.texts)),
                    list(map(make_symbol_phrase, stores.texts)),
                    rotation=90,
                    size=8,
                )
            else:
                axes.set_xlabel(f"{len(stores.texts):,} symbols")
            return
        axes.set(xlim=(-1, 1), ylim=(self.steps - 0.5, -0.5))
        by_step = defaultdict[int, list[str]](list)
        for step, code in zip(stores.steps.tolist(), stores.codes.tolist(), strict=True):
            by_step[step].append(format_phrase(make_symbol_phrase(stores.texts[code]), 16))
        for step, texts in by_step.items():
            axes.axhspan(step - 0.5, step + 0.5, facecolor="#ffe9c6", edgecolor="white")
            label = truncate_text("  ".join(texts), 18)
            axes.text(
                0,
                step,
                label,
                parse_math=False,
                in_layout=False,
                ha="center",
                va="center_baseline",
                size=self._label_size,
            )

    def _draw_heads(self, axes: Axes, has_markers: bool) -> None:
        cells = self._used_cell_count
        head_count = len(self.colours)
        weights = self._compute_head_weights()
        if has_markers:
            for reader, colour in enumerate(self.colours[: head_count // 2]):
                axes.add_collection(_make_diamonds(weights[..., reader], colour), autolim=False)
            weights = weights * (np.arange(head_count) >= head_count // 2)
        # Where heads meet, their colours are averaged, so that none hides another.
        mixed_colours = weights @ np.array(list(map(to_rgb, self.colours)))
        self._show_image(
            axes, np.clip(mixed_colours / np.maximum(weights.sum(axis=-1, keepdims=True), 1), 0, 1), cells
        )
        axes.set(
            title="Heads" if head_count == 2 else f"{head_count} heads", xlabel=f"cell, of {self.run.cells}"
        )
        # Without a dark margin, a head on the first or last cell blends into the frame or the page.
        axes.set(facecolor="#4a4a4a", xlim=(-0.5 - cells / 80, cells - 0.5 + cells / 80))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))

    def _compute_head_weights(self) -> Float[np.ndarray, "rows columns heads"]:
        heads = self.run.heads
        cells = self._used_cell_count
        if heads.ndim == 3:
            return _downsample_weights(heads[..., :cells].transpose(0, 2, 1))
        hinted = [(np.flatnonzero(head != NO_HINT), head) for head in heads.T]
        return np.stack(
            [_rasterize_points(steps, self.steps, head[steps], cells) for steps, head in hinted], axis=-1
        )

    @property
    def _label_size(self) -> float:
        return min(9, 330 / self.steps)

    def _label_steps(self, left: Axes, right: Axes) -> None:
        right.yaxis.tick_right()
        right.yaxis.set_label_position("right")
        if self.steps > _MAX_LABELLED_STEPS:
            left.set_ylabel("step")
            _set_tick_labels(right.yaxis, [len(self.run.problem)], [DELIMITER_MARK])
            return
        output = "output hints" if self.run.only_hints else "output"
        sides = {"input, step by step": self.run.inputs, output: self.run.outputs}
        for axes, (name, track) in zip((left, right), sides.items(), strict=True):
            _set_tick_labels(axes.yaxis, *track, size=self._label_size)
            axes.tick_params(axis="y", length=0)
            axes.set_ylabel(name)

    def html(self) -> str:
        problem, answer, outputs, cells, heads, writes, only_hints = self.run
        words = [("input", list(map(str, problem))), ("answer", answer and list(map(str, answer)))]
        run: dict[str, Json] = {
            "steps": self.steps,
            "words": pack_json(words),
            "inputs": _serialize_track(self.run.inputs),
            "outputs": _serialize_track(outputs),
            "cells": cells,
            "usedCells": self._used_cell_count,
            "heads": [
                {"name": name, "colour": colour, **_serialize_head(heads[:, head])}
                for head, (name, colour) in enumerate(zip(self.head_names, self.colours, strict=True))
            ],
            "isSoft": heads.ndim == 3,
            "onlyHints": only_hints,
            "table": self.hints and self.hints.as_json(),
        }
        if isinstance(writes, StoredSymbols):
            columns = {name: pack_integers(getattr(writes, name)) for name in ("steps", "cells", "codes")}
            run["stores"] = columns | {"texts": pack_json(writes.texts)}
        else:
            for name, values in (("erase", writes.erase), ("add", writes.add)):
                run[name] = pack_integers(np.rint(1000 * np.nan_to_num(values)).transpose(1, 2, 0))
            run["valueNames"] = writes.names
        return render_page("machines/ntm/visualization/page.html", self.heading, run, max_steps=_MAX_STEPS)


def _set_tick_labels(
    axis: Axis,
    positions: Sequence[int],
    phrases: Sequence[Phrase],
    size: float | None = None,
    rotation: float = 0,
) -> None:
    size = rcParams["ytick.labelsize"] if size is None else size
    axis.set_ticks(
        positions, list(map(format_phrase, phrases)), parse_math=False, size=size, rotation=rotation
    )
    for label, phrase in zip(axis.get_ticklabels(), phrases, strict=True):
        label.set_fontstyle(get_font_style(phrase))


def _make_diamonds(weights: Float[np.ndarray, "steps cells"], colour: str) -> PolyCollection:
    steps, cells = np.nonzero(weights > _MIN_VISIBLE_WEIGHT)
    corners = np.stack([cells, steps], axis=1)[:, None] + _DIAMOND
    colours = [(*to_rgb(colour), min(weight, 1)) for weight in weights[steps, cells].tolist()]
    return PolyCollection(list(corners), facecolors=colours, linewidths=0)


def _rasterize_points(
    rows: Int[np.ndarray, " marks"], height: int, columns: Int[np.ndarray, " marks"], width: int
) -> Float[np.ndarray, "rows columns"]:
    """Return an image that is 1 at `rows` and `columns`, scaled down to at most `_MAX_PIXELS` a side."""
    image = np.zeros((min(height, _MAX_PIXELS), min(width, _MAX_PIXELS)))
    image[rows * len(image) // height, columns.astype(int) * image.shape[1] // width] = 1
    return image


def _downsample_weights(
    weights: Float[np.ndarray, "steps cells heads"],
) -> Float[np.ndarray, "rows columns heads"]:
    """Return the maximum of each block of `weights`. Resampling would drop a line that is one cell wide."""
    for axis, length in enumerate(weights.shape[:2]):
        if length > _MAX_PIXELS:
            weights = np.maximum.reduceat(weights, np.arange(_MAX_PIXELS) * length // _MAX_PIXELS, axis)
    return weights


def _serialize_track(track: TokenTrack) -> dict[str, Json]:
    phrases, codes = encode_categories(track.phrases)
    return {"steps": pack_integers(track.steps), "phrases": pack_json(phrases), "codes": codes}


def _serialize_head(head: Int[np.ndarray, " steps"] | Float[np.ndarray, "steps cells"]) -> dict[str, Json]:
    """Pack a head's cell count at each step, those cells, and 1000 times the roots of their weights."""
    if head.ndim == 1:
        cells = head[head != NO_HINT]
        return {
            "counts": pack_integers(head != NO_HINT),
            "cells": pack_integers(cells),
            "roots": pack_integers([1000] * len(cells)),
        }
    is_included = head >= np.minimum(_MIN_REPLAYED_WEIGHT, head.max(axis=1, keepdims=True))
    return {
        "counts": pack_integers(is_included.sum(axis=1)),
        "cells": pack_integers(
            np.broadcast_to(np.arange(head.shape[1], dtype=np.int32), head.shape)[is_included]
        ),
        "roots": pack_integers(np.rint(1000 * np.sqrt(head[is_included]))),
        # Rounding flattens the top of a broad head, so its argmax is stored separately.
        "peaks": pack_integers(head.argmax(axis=1)),
        "millionths": pack_integers(np.rint(1e6 * np.nan_to_num(head.max(axis=1)))),
    }
