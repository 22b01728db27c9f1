"""The default picture, which works for any machine: the values of its channels in one run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float, PyTree
from matplotlib.figure import FigureBase

from dncm.core.channels import Choice
from dncm.core.errors import UserError
from dncm.core.execution import Outcome, execute, unroll
from dncm.core.limits import require_memory
from dncm.core.machine import Episode, Machine
from dncm.core.protocols import get_machine_method
from dncm.core.sequence import SequenceMachine
from dncm.core.subtrace import Trace
from dncm.core.symbols import Word
from dncm.core.task import Task
from dncm.visualization.compression import pack_json
from dncm.visualization.picture import Picture, render_base64_svg, render_page
from dncm.visualization.rich_text import (
    Phrase,
    format_phrase,
    format_symbols,
    get_font_style,
    list_word_tokens,
)
from dncm.visualization.tables import Entry, StepTable, make_option_phrase

_MAX_LABELLED_OPTIONS = 16
_NEGLIGIBLE_MAGNITUDE = 1e-3


class Panel(NamedTuple):
    """The heat map of one channel. For a `Choice`, `values` are the probabilities of its `options`."""

    name: str
    values: Float[np.ndarray, "steps columns"]
    options: Sequence[Phrase]


@dataclass(frozen=True, eq=False, repr=False)
class ChannelPicture(Picture):
    """A run as one heat map for each channel, with the steps from top to bottom."""

    title: str
    problem: Sequence[str]
    answer: Sequence[str] | None  # None if the machine did not halt
    panels: Sequence[Panel]

    @property
    def outcome(self) -> str:
        """The problem and the answer, in one line."""
        answer = "did not halt" if self.answer is None else format_symbols(self.answer, 32)
        return f"{format_symbols(self.problem, 32)} → {answer}"

    @property
    def inches(self) -> tuple[float, float]:
        return max(6, 2.6 * len(self.panels)), 6

    def draw_on(self, figure: FigureBase) -> None:
        figure.suptitle(f"{self.title}\n{self.outcome}", fontsize=10, parse_math=False)
        all_axes = figure.subplots(1, len(self.panels), sharey=True, squeeze=False)[0]
        all_axes[0].set_ylabel("step")
        for axes, (name, values, options) in zip(all_axes, self.panels, strict=True):
            vmax = 1 if options else np.abs(values).max() or 1
            vmin = 0 if options else -vmax
            colormap = "Blues" if options else "RdBu_r"
            image = axes.imshow(
                values, colormap, vmin=vmin, vmax=vmax, aspect="auto", interpolation="nearest"
            )
            figure.colorbar(image, location="bottom", label="probability" if options else "value")
            axes.set_title(name, parse_math=False)
            axes.locator_params(integer=True, min_n_ticks=1)
            if 0 < len(options) <= _MAX_LABELLED_OPTIONS:
                labels = list(map(format_phrase, options))
                rotation = 90 if len("".join(labels)) > 20 else 0
                axes.set_xticks(range(len(labels)), labels, size=8, rotation=rotation, parse_math=False)
                for label, option in zip(axes.get_xticklabels(), options, strict=True):
                    label.set_fontstyle(get_font_style(option))

    def html(self) -> str:
        """Return a page with a table of each `Choice` channel's argmax at each step, and the figure."""
        choice_panels = [panel for panel in self.panels if panel.options]
        if not choice_panels:
            return super().html()
        entries = [
            Entry(step, name, options[probabilities.argmax()], float(probabilities.max()))
            for name, values, options in choice_panels
            for step, probabilities in enumerate(values)
            if probabilities.max() > 0
        ]
        entries.sort(key=lambda entry: entry.step)
        table = StepTable([panel.name for panel in choice_panels], entries, "probability")
        words = [("input", self.problem), ("answer", self.answer)]
        run = {"steps": len(choice_panels[0].values), "table": table.as_json(), "words": pack_json(words)}
        return render_page("visualization/table.html", self.title, run, svg=render_base64_svg(self.figure()))


def build_channel_picture(machine: Machine, task: Task, problem: Word, title: str) -> ChannelPicture:
    """Run a `machine` that has no `draw` method on `problem`, and return a picture of all its channels."""
    channels = machine.channels()
    episode = get_machine_method(machine, "episode")(task, problem)
    shapes = eqx.filter_eval_shape(unroll, machine, episode, tuple(channels)).channels
    values_per_step = sum(math.prod(array.shape[1:]) for array in jax.tree.leaves(shapes))
    outcome, trace = record_run(machine, task, problem, tuple(channels), values_per_step)
    panels = []
    for name, channel in channels.items():
        values: PyTree = trace[name]
        options = []
        has_option_names = False
        if isinstance(choice := channel.hints, Choice):
            values = np.exp(jax.vmap(choice.log_probs)(values))[:, : choice.count_options(episode.setup)]
            options = list(map(make_option_phrase, choice.names or range(values.shape[1])))
            has_option_names = bool(choice.names)
            if name == "output" and isinstance(machine, SequenceMachine):
                # The output is ignored before the answer starts.
                values = np.where(episode.inputs.answering[: len(values), None], values, np.nan)
        if arrays := [np.reshape(array, (len(array), -1)) for array in jax.tree.leaves(values) if array.size]:
            panel = Panel(name, np.hstack(arrays).astype(float), options)
            panels.append(panel if has_option_names else _crop_unused_columns(panel))
    if not panels:
        raise UserError(f"The machine {machine.name} has no channel to draw. Declare one, or define `draw`.")
    answer = None
    if outcome.halted:
        emitted = outcome.emitted[: outcome.steps]
        word = get_machine_method(machine, "answer")(task, problem, emitted, outcome.state.memory)
        answer = list_word_tokens(task.notation, word)
    return ChannelPicture(title, list_word_tokens(task.notation, problem), answer, panels)


def _crop_unused_columns(panel: Panel) -> Panel:
    """Drop all but one of the trailing columns that stay near 0, such as a memory's unused cells."""
    used_columns = np.flatnonzero(np.abs(panel.values).max(axis=0) > _NEGLIGIBLE_MAGNITUDE)
    column_count = int(used_columns.max(initial=0)) + 2
    return Panel(panel.name, panel.values[:, :column_count], panel.options[:column_count])


def record_run(
    machine: Machine, task: Task, problem: Word, channels: tuple[str, ...], values_per_step: int
) -> tuple[Outcome, Trace]:
    """Run `machine` on `problem` until it halts, and then again to record `channels`.

    `values_per_step` is the total size of those channels. It is used to check that the trace fits in memory.
    """
    episode = get_machine_method(machine, "episode")(task, problem)
    outcome = execute(machine, episode)
    step_count = int(outcome.steps)
    byte_count = 12 * step_count * values_per_step  # three float32 copies
    require_memory(byte_count, lambda: f"A picture of {step_count:,} steps", "Draw a smaller problem.")
    inputs = jax.tree.map(lambda rows: rows[:step_count], episode.inputs)
    return outcome, unroll(machine, Episode(inputs, np.array(step_count, np.int32), episode.setup), channels)
