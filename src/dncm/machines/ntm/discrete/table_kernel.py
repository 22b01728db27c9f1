"""`DiscreteTape.run_table` as a kernel, for runs long enough to repay loading Numba.

The rules are stored in a trie. From a state's node, the input token id and then the code under each read head
lead to a row's node. That holds the next state's node, the output token id, the shifts and the stored codes.
Node 0 stands for a missing entry, and code 0 for a blank.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dncm.kernels.compiling import compile_kernel
from dncm.kernels.views import Grid, Row, allocate_zeros, copied
from dncm.machines.ntm.tape import REWIND, LinkedRow, LinkedState, RunStatus

_REWIND_SHIFT = 2
_INITIAL_NODE = 1
_NODE, _STEP, _ANSWER_LENGTH = range(3)  # indices into `TableRun.status`
_PAUSED, _HALTED, _MISSING_ROW = range(3)


class TableRun(NamedTuple):
    """The constants and the mutable buffers of one run."""

    pair_count: int
    cell_count: int
    input_length: int
    answer_step: int  # the first step whose output counts
    end_token_id: int  # the next id is that of a wait
    token_ids: Row  # the input, the delimiter and the blank
    cells: Row
    heads: Row
    status: Row
    answer: Row  # the output token ids of the current block


def _take_steps(run: TableRun, trie: Grid, stop: int) -> int:
    """Advance `run` to the step `stop`. Return `_PAUSED`, or else `_HALTED` or `_MISSING_ROW` before it."""
    pair_count = run.pair_count
    node = run.status[_NODE]
    step = run.status[_STEP]
    outcome = _PAUSED
    while step < stop:
        row_node = trie[node][run.token_ids[min(step, run.input_length + 1)]]
        for head in range(pair_count):
            row_node = trie[row_node][run.cells[run.heads[head]]]  # all children of node 0 are 0
        if not row_node:
            outcome = _MISSING_ROW
            break
        row = trie[row_node]
        step += 1
        node = row[0]
        output_id = row[1]
        if output_id <= run.end_token_id and step > run.answer_step:
            if output_id == run.end_token_id:
                outcome = _HALTED
                break
            run.answer[run.status[_ANSWER_LENGTH]] = output_id
            run.status[_ANSWER_LENGTH] += 1
        for head in range(2 * pair_count):
            cell = 0 if row[2 + head] == _REWIND_SHIFT else run.heads[head] + row[2 + head]
            run.heads[head] = run.cell_count - 1 if cell < 0 else 0 if cell == run.cell_count else cell
        for head in range(pair_count):
            if row[2 + 2 * pair_count + head]:
                run.cells[run.heads[pair_count + head]] = row[2 + 2 * pair_count + head]
    run.status[_NODE] = node
    run.status[_STEP] = step
    return outcome


class CompiledTable:
    """Runs the kernel, and adds each row to the trie on first use.

    Args:
        get_row: Maps a state, an input token id and the codes under the read heads to a row, or to None.
    """

    def __init__(
        self,
        initial_state: LinkedState[int],
        pair_count: int,
        end_token_id: int,
        get_row: Callable[[LinkedState[int], int, tuple[int | None, ...]], LinkedRow[int] | None],
    ) -> None:
        self._pair_count = pair_count
        self._end_token_id = end_token_id
        self._get_row = get_row
        self._trie = allocate_zeros(64, 2 + 3 * pair_count, dtype=np.int32)
        self._node_count = _INITIAL_NODE + 1
        self._nodes = {initial_state: _INITIAL_NODE}
        self._states = {_INITIAL_NODE: initial_state}
        self._kernel: Callable[..., int] | None = None

    def run_blocks(
        self,
        token_ids: Sequence[int],
        cell_count: int,
        answer_step: int,
        stops: Iterable[int],
        answer: list[int],
        block_size: int,
    ) -> Iterator[tuple[int, object]]:
        """Yield what `DiscreteTape.run_table` yields. The `stops` are at most `block_size` apart."""
        run = TableRun(
            pair_count=self._pair_count,
            cell_count=cell_count,
            input_length=len(token_ids) - 2,
            answer_step=answer_step,
            end_token_id=self._end_token_id,
            token_ids=copied(token_ids),
            cells=allocate_zeros(cell_count, dtype=np.int32),
            heads=allocate_zeros(2 * self._pair_count, dtype=np.int32),
            status=copied([_INITIAL_NODE, 0, 0]),
            answer=allocate_zeros(block_size, dtype=np.int32),
        )
        cells, heads, status = (view.array for view in (run.cells, run.heads, run.status))
        self._grow_trie(max(token_ids))
        self._kernel = self._kernel or compile_kernel(_take_steps, run, self._trie, 0)
        for stop in stops:
            while (outcome := self._kernel(run, self._trie, stop)) == _MISSING_ROW:
                node, step, _ = status.tolist()
                codes = cells[heads[: self._pair_count]].tolist()
                if not self._try_add_row(node, token_ids[min(step, run.input_length + 1)], codes):
                    yield step + 1, RunStatus.NO_RULE
                    return
            node, step, answer_length = status.tolist()
            answer += run.answer.array[:answer_length].tolist()
            status[_ANSWER_LENGTH] = 0
            yield step, RunStatus.HALTED if outcome == _HALTED else (node, heads.tobytes(), cells.tobytes())

    def _try_add_row(self, node: int, token_id: int, codes: list[int]) -> bool:
        """Insert the row for an observation below a state's `node`. Return False if there is no such row."""
        row = self._get_row(self._states[node], token_id, tuple(code or None for code in codes))
        if row is None:
            return False
        shifts, stored, output_id, next_state, _ = row
        stored_codes = [code or 0 for code in stored]
        self._grow_trie(max(stored_codes))
        trie = self._trie.array
        for key in (token_id, *codes):
            if not trie[node, key]:
                trie[node, key] = self._allocate_node()
            node = trie[node, key]
        if next_state not in self._nodes:
            self._nodes[next_state] = self._allocate_node()
            self._states[self._nodes[next_state]] = next_state
        trie[node, : 2 + 3 * self._pair_count] = [
            self._nodes[next_state],
            self._end_token_id + 1 if output_id is None else output_id,
            *(_REWIND_SHIFT if shift is REWIND else shift for shift in shifts),
            *stored_codes,
        ]
        return True

    def _allocate_node(self) -> int:
        self._node_count += 1
        return self._node_count - 1

    def _grow_trie(self, max_key: int) -> None:
        """Ensure capacity for the nodes of one more row, and for children up to `max_key` in each node."""
        old = self._trie.array
        if max_key >= old.shape[1] or self._node_count + self._pair_count + 2 > len(old):
            self._trie = allocate_zeros(
                2 * self._node_count + 16, max(old.shape[1], 2 * max_key), dtype=np.int32
            )
            self._trie.array[: self._node_count, : old.shape[1]] = old[: self._node_count]
