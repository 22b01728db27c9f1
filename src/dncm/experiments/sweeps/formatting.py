"""Formats a sweep's tables as text: labels for its cells, and CSV."""

import re
from collections.abc import Hashable, Mapping, Sequence

import pandas as pd

from dncm.core.hints import NO_HINTS
from dncm.core.types import Json

HINT_AXES = {"hints", "density", "traces", "hint_weight", "hint_noise", "hint_noise_per"}
_SELF_DESCRIBING_AXES = {
    "task",
    "machine",
    "variant",
    "hints",
    "teacher",
    "controller",
}  # shown by value only


def find_varying_axes(cells: pd.DataFrame, axes: Sequence[str]) -> list[str]:
    """Return the `axes` on which `cells` differ. One that earlier axes determine counts only for hints."""
    selected: list[str] = []
    hinted = cells[cells["hints"] != NO_HINTS].groupby(["task", "machine", "variant"])
    for name in axes:
        has_traces = name == "traces" and cells[name].notna().any()
        varies_hints = name in HINT_AXES and (hinted[name].nunique() > 1).any()
        distinct_count = len(cells[selected].drop_duplicates()) if selected else 1
        if has_traces or varies_hints or len(cells[[*selected, name]].drop_duplicates()) > distinct_count:
            selected.append(name)
    return selected


def format_labels(cells: pd.DataFrame, axes: Sequence[str]) -> pd.Series:
    """Return a short label for each of `cells`, from the `axes` that distinguish it from the others."""
    names = find_varying_axes(cells, axes)
    if _SELF_DESCRIBING_AXES.isdisjoint(names):
        names = ["hints", *names]
    return pd.Series([format_label(values) for values in cells[names].to_dict("records")], cells.index)


def format_label(values: Mapping[Hashable, Json]) -> str:
    """Format settings as a label, such as "read, density 0.1"."""
    skipped = HINT_AXES - {"hints"} if values.get("hints") == NO_HINTS else ()
    return ", ".join(
        _format_setting(name, value)
        for name, value in values.items()
        if name not in skipped and not pd.isna(value)
    )


def _format_setting(name: Hashable, value: object) -> str:
    if name in _SELF_DESCRIBING_AXES:
        return str(value)
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return f"{'λ' if name == 'hint_weight' else name} {text}"


def to_scalar(value: Json) -> Json:
    """Format a list as text, such as "1..8" for sizes, and return any other `value` unchanged."""
    if not isinstance(value, list):
        return value
    is_span = len(value) > 1 and isinstance(value[0], int) and value == list(range(value[0], value[-1] + 1))
    return f"{value[0]}..{value[-1]}" if is_span else " ".join(map(str, value))


def format_csv(table: pd.DataFrame) -> str:
    """Return `table` as CSV in which no text is a spreadsheet formula or has a line break."""
    table = table.rename(columns=_escape_formula)
    names = table.select_dtypes(["object", "string"]).columns
    texts = {name: table[name].map(_escape_formula) for name in names}
    return table.assign(**texts).to_csv(index=False, lineterminator="\n")


def _escape_formula(value: Json) -> Json:
    """Escape the start of a formula, also after a `;` or a tab, where a spreadsheet may split the line."""
    if not isinstance(value, str):
        return value
    return re.sub(r"(^|[;\t])(?=[\s\"]*[=+@-])", r"\1'", re.sub(r"[\r\n]+", " ", value))
