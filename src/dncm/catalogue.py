"""The list of built-in tasks. It is read from a file, since importing them all takes a second."""

import json
from pathlib import Path

lazy import pandas as pd

from dncm.core.types import Json

CATALOGUE = Path(__file__).with_suffix(".json")


def read_catalogue() -> list[Json]:
    return json.loads(CATALOGUE.read_bytes())


def list_tasks() -> pd.DataFrame:
    """List the tasks that come with dncm.

    Returns:
        A DataFrame with a row for each: its name as `task`, its default `machine`, its training `sizes`, and
        a `description` of the answer.

    Examples:
        >>> dncm.list_tasks().set_index("task").loc["nram/merge", "machine"]
        'nram'
    """
    return pd.DataFrame(read_catalogue())
