"""An NTM's hints in example files: validating and drawing them."""

from collections.abc import Iterator, Mapping

import numpy as np
from jaxtyping import Bool, Int

from dncm.core.channels import Channel
from dncm.core.hint_format import HintColumn, HintFormat
from dncm.core.subtrace import Subtrace
from dncm.core.task import Case, Task
from dncm.machines.ntm.tape import TapeLayout, list_head_names, list_numbered_names
from dncm.visualization.picture import Picture
lazy from dncm.machines.ntm.visualization import picture, recording

VARIABLES_CHANNEL = "variables"  # of a whole trace


class TapeHints(HintFormat):
    """Rejects cells past the end of the tape, and positions that a head cannot reach in time."""

    def __init__(self, channels: Mapping[str, Channel], layout: TapeLayout) -> None:
        super().__init__(channels)
        self._layout = layout
        self.passed_over = (
            *list_move_channels(layout.pair_count),
            *list_numbered_names("store", layout.pair_count),
            VARIABLES_CHANNEL,
        )

    def impossible(
        self, task: Task, columns: Mapping[str, HintColumn]
    ) -> Iterator[tuple[str, Bool[np.ndarray, " hints"], str]]:
        for name, column in columns.items():
            lengths = np.flatnonzero(cell_counts := np.bincount(column.lengths).astype(np.int32))
            cell_counts[lengths] = [self._layout.count_cells(task, length) for length in lengths.tolist()]
            ring_sizes = cell_counts[column.lengths]
            if name == "tape":
                yield name, column.values[:, 0] >= ring_sizes, "names a cell past the end of the tape"
            elif name not in ("output", "wait") and not self._layout.content:
                reason = (
                    "cannot be reached by then. A head starts on cell 0, and in one step moves one cell or "
                    "rewinds. Jumps need the setting content"
                )
                yield name, _find_unreachable_positions(column, ring_sizes), reason

    def draw(self, task: Task, case: Case, subtrace: Subtrace, title: str) -> Picture | None:
        run = recording.record_hints(self._layout, task, case, subtrace)
        return None if run is None else picture.TapePicture(title, run)


def _find_unreachable_positions(
    column: HintColumn, ring_sizes: Int[np.ndarray, " hints"]
) -> Bool[np.ndarray, " hints"]:
    """Return a mask of the positions that are too far from the head's previous hint, or from its start."""
    is_first = np.diff(column.examples, prepend=-1) != 0
    previous_steps = np.where(is_first, -1, np.roll(column.steps, 1))
    previous_cells = np.where(is_first, 0, np.roll(column.values, 1))

    def measure_distance(offsets: Int[np.ndarray, " hints"]) -> Int[np.ndarray, " hints"]:
        return np.minimum(offsets % ring_sizes, -offsets % ring_sizes)

    return (
        np.minimum(measure_distance(column.values - previous_cells), 1 + measure_distance(column.values))
        > column.steps - previous_steps
    )


def list_move_channels(pair_count: int) -> list[str]:
    """Return the channels in which a whole trace has each head's moves, such as `read-move`."""
    return [f"{name}-move" for name in list_head_names(pair_count)]
