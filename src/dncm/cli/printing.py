"""Formats results for standard output, and notes for standard error."""

import json
import sys
from collections.abc import Iterable, Sequence

lazy import pandas as pd
lazy from rich.console import Console
lazy from rich.table import Table

from dncm.core.errors import format_percentage
from dncm.core.types import Json


def print_note(text: str) -> None:
    print(f"dncm: {text}", file=sys.stderr)


def print_table(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    # A pipe has no width, and wrapping or truncating a cell would corrupt the result.
    Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 10_000).print(table)


def to_json_records(frame: pd.DataFrame) -> list[dict[str, Json]]:
    return json.loads(frame.to_json(orient="records"))


def compute_mean_accuracy(scores: pd.DataFrame) -> float:
    """Return the accuracy over all rows of `scores`, weighted by their problem counts."""
    return float((scores["accuracy"] * scores["problems"]).round().sum() / scores["problems"].sum())


def format_overall_accuracy(scores: pd.DataFrame) -> str:
    accuracy = format_percentage(compute_mean_accuracy(scores))
    return f"{accuracy} of {scores['problems'].sum():,} examples are exact"


def format_row_notes(scores: pd.DataFrame) -> str:
    """Return the sentences that qualify a score on a file, each after a space."""
    text = ""
    if (max_accuracy := scores.attrs["max_accuracy"]) < 1:
        text += f" Rows that conflict allow at most {format_percentage(max_accuracy)}."
        if scores.attrs.get("counts_distinct"):
            text += " The run has no row counts, so each distinct example counts once. --resume adds them."
    if overlap_count := scores.attrs.get("trained_on"):
        text += f" The model was trained on the inputs of {overlap_count:,} of them."
    return text


def format_sizes(sizes: Sequence[int]) -> str:
    """Format ascending `sizes` as "1-8" if they are consecutive, and otherwise as "2,4..16"."""
    if len(sizes) == sizes[-1] - sizes[0] + 1:
        return f"{sizes[0]}-{sizes[-1]}"
    return f"{sizes[0]},{sizes[1]}..{sizes[-1]}"
