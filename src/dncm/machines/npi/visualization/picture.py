"""An NPI's run as a picture: the call tree beside the environment."""

import base64
import io
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.image import imsave
from matplotlib.patches import Rectangle

from dncm.core.errors import DidNotHalt
from dncm.core.symbols import Word
from dncm.machines.npi.calls import ACT, Call, Decision
from dncm.machines.npi.environment import Scene
from dncm.machines.npi.interpreter import Interpreter
from dncm.machines.npi.task import ProgramTask
from dncm.visualization.compression import encode_categories, pack_integers, pack_json
from dncm.visualization.picture import Picture, render_page

_MAX_LINE_COUNT = 44  # of the call tree in a static figure
_MAX_SCENE_COUNT = 5
_POINTER_COLOURS = ("#d1495b", "#00798c")


class Line(NamedTuple):
    """One line of the call tree: its text, its depth, and the index of the scene once the call has begun."""

    text: str
    depth: int
    scene: int


@dataclass(frozen=True, repr=False)
class CallPicture(Picture):
    """The tree of calls, and the environment at the start and after each action."""

    title: str
    outcome: str
    lines: Sequence[Line]
    scenes: Sequence[Scene]

    def __repr__(self) -> str:
        return f"<Picture of {self.title}: {len(self.lines)} calls>"

    @property
    def inches(self) -> tuple[float, float]:
        cell_count = max((len(row.cells) for row in self.scenes[-1].rows), default=0)
        return min(max(7.5, 4.5 + 0.16 * cell_count), 16), 8

    def draw_on(self, figure: FigureBase) -> None:
        outcome = textwrap.fill(self.outcome, 80, max_lines=4)
        figure.suptitle(f"{self.title}\n{outcome}", fontsize=10, parse_math=False)
        last_index = len(self.scenes) - 1
        scene_indices = sorted({round(index) for index in np.linspace(0, last_index, _MAX_SCENE_COUNT)})
        grid = figure.add_gridspec(len(scene_indices), 2, width_ratios=[3, self.inches[0] - 3])
        self._draw_tree(figure.add_subplot(grid[:, 0]))
        for row, index in enumerate(scene_indices):
            axes = figure.add_subplot(grid[row, 1])
            label = f"after action {index:,} of {last_index:,}" if index else "at the start"
            axes.set_title(": ".join(filter(None, [label, self.scenes[index].caption])), fontsize=8)
            _draw_scene(axes, self.scenes[index])

    def _draw_tree(self, axes: Axes) -> None:
        axes.set(ylim=(_MAX_LINE_COUNT + 1, -1))
        axes.axis("off")
        for row, (text, depth, _) in enumerate(self.lines[:_MAX_LINE_COUNT]):
            colour = "#666" if text.startswith("ACT") else "black"
            indent = 0.05 * min(depth, 10)
            axes.text(indent, row, text, fontsize=8, color=colour, va="center", parse_math=False)
        if len(self.lines) > _MAX_LINE_COUNT:
            truncation_note = f"… and {len(self.lines) - _MAX_LINE_COUNT:,} more calls"
            axes.text(0, _MAX_LINE_COUNT, truncation_note, fontsize=8, style="italic", va="center")

    def html(self) -> str:
        texts, text_codes = encode_categories(line.text for line in self.lines)
        run = {
            "steps": len(self.lines),
            "texts": pack_json(texts),
            "textCodes": text_codes,
            "depths": pack_integers([line.depth for line in self.lines]),
            "scenes": pack_integers([line.scene for line in self.lines]),
            "colours": _POINTER_COLOURS,
            **_serialize_scenes(self.scenes),
        }
        return render_page("machines/npi/visualization/page.html", self.title, run, outcome=self.outcome)


def _draw_scene(axes: Axes, scene: Scene) -> None:
    axes.set(xticks=[], yticks=[], frame_on=False)
    if scene.pixels is not None:
        axes.imshow(scene.pixels)
        return
    width = max((len(row.cells) for row in scene.rows), default=1)
    axes.set(xlim=(-0.6, width - 0.4), ylim=(len(scene.rows) - 0.4, -0.6), aspect="equal")
    axes.set_yticks(range(len(scene.rows)), [row.label for row in scene.rows], fontsize=7)
    axes.tick_params(length=0)
    for y, row in enumerate(scene.rows):
        for x, cell in enumerate(row.cells):
            axes.add_patch(Rectangle((x - 0.46, y - 0.46), 0.92, 0.92, color="#eceef1", linewidth=0))
            axes.text(x, y, cell, ha="center", va="center", fontsize=8, parse_math=False)
        for index, x in enumerate(row.pointers):
            half = 0.46 - 0.09 * index
            colour = _POINTER_COLOURS[index % 2]
            axes.add_patch(Rectangle((x - half, y - half), 2 * half, 2 * half, fill=False, color=colour))


def _serialize_scenes(scenes: Sequence[Scene]) -> dict[str, object]:
    """Return the page's data for `scenes`, with each distinct pad, pointer set and image stored once."""
    pads, pad_codes = encode_categories(
        tuple((row.label, "".join(row.cells)) for row in scene.rows) for scene in scenes
    )
    pointers, pointer_codes = encode_categories(
        tuple(tuple(map(int, row.pointers)) for row in scene.rows) for scene in scenes
    )
    image_indices: dict[bytes, int] = {}
    images: list[str] = []

    def add_image(pixels: UInt8[np.ndarray, "height width 3"]) -> int:
        if (index := image_indices.setdefault(pixels.tobytes(), len(image_indices))) == len(images):
            imsave(buffer := io.BytesIO(), pixels, format="png")
            images.append(base64.b64encode(buffer.getvalue()).decode())
        return index

    views, view_codes = encode_categories(
        (scene.caption, None if scene.pixels is None else add_image(scene.pixels)) for scene in scenes
    )
    return {
        "pads": pack_json(pads),
        "padCodes": pad_codes,
        "pointers": pack_json(pointers),
        "pointerCodes": pointer_codes,
        "views": views,
        "viewCodes": view_codes,
        "images": images,
    }


def record_run(interpreter: Interpreter, task: ProgramTask, problem: Word, title: str) -> CallPicture:
    """Run `interpreter` on `problem`, and return a picture of its calls and scenes.

    A program's tail call of itself is drawn at the caller's depth, so that recursion reads as a loop.
    """
    environment = task.start(problem)
    scenes = [environment.scene()]
    lines = [Line(task.slots[0], 0, 0)]
    frames = [(task.slots[0], False)]  # each program in progress, and whether it was tail-called

    def record_decision(decision: Decision) -> None:
        call, returns = decision
        if call is not None:
            add_line(call, returns)
        if returns and (call is None or call.program == ACT):
            while frames.pop()[1]:
                pass

    def add_line(call: Call, is_tail_call: bool) -> None:
        if call.program == ACT:
            scenes.append(environment.scene())
        elif is_tail_call and call.program == frames[-1][0]:
            is_tail_call = frames.pop()[1]
        lines.append(Line(environment.describe(call), len(frames), len(scenes) - 1))
        if call.program != ACT:
            frames.append((call.program, is_tail_call))

    problem_text = task.notation.spell(problem)
    try:
        answer = interpreter.run(environment, len(problem), record_decision).answer()
        outcome = f"{problem_text} → {task.notation.spell(answer) or 'nothing'}"
    except DidNotHalt as error:
        outcome = f"{problem_text}: {error}"
    return CallPicture(title, outcome, lines, scenes)
