"""Confidence intervals and significance tests over the seeds of a sweep."""

from collections.abc import Sequence

import pandas as pd
lazy from scipy.stats import binomtest, t


def compute_wilson_interval(success_count: int, run_count: int) -> tuple[float, float]:
    """Return the 95% interval of a success rate. Unlike the normal one, it is valid at rates 0 and 1."""
    return tuple(binomtest(int(success_count), int(run_count)).proportion_ci(method="wilson"))


def compute_means(table: pd.DataFrame, by: Sequence[str], column: str) -> pd.DataFrame:
    """Average a `column` of fractions over the seeds, in each group of rows that agree on the columns `by`.

    Returns:
        A row for each group with its number of `seeds`, its `mean`, and Student's 95% interval from `low`
        to `high`. The interval is NaN for a single seed.
    """
    by_seed = table.groupby([*by, "seed"], sort=False)[column].mean().groupby(list(by), sort=False)
    mean = by_seed.mean()
    seed_counts = by_seed.size()
    half_width = by_seed.sem() * t.ppf(0.975, seed_counts - 1)
    bounds = {"low": (mean - half_width).clip(0, 1), "high": (mean + half_width).clip(0, 1)}
    return pd.DataFrame({"seeds": seed_counts, "mean": mean, **bounds}).reset_index()


def compute_mcnemar_p(wins: int, losses: int) -> float:
    """Return McNemar's exact two-sided p-value, from the seeds on which only one of two cells succeeds."""
    return binomtest(wins, wins + losses).pvalue if wins + losses else 1.0
