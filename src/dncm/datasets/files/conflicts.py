"""Statistics of conflicting rows: those with equal inputs and different outputs, which limit accuracy."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from dncm.core.symbols import Word
from dncm.core.task import Case


def find_majority_answers(row_counts: Mapping[Case, int]) -> dict[Word, list[Word]]:
    """Return the most frequent outputs of each input. There are several if they tie."""
    by_input: dict[Word, dict[Word, int]] = defaultdict(dict)
    for (problem, answer), count in row_counts.items():
        by_input[problem][answer] = count
    max_counts = {problem: max(counts.values()) for problem, counts in by_input.items()}
    return {
        problem: [answer for answer, count in counts.items() if count == max_counts[problem]]
        for problem, counts in by_input.items()
    }


def compute_max_accuracy(row_counts: Mapping[Case, int]) -> float:
    """Return the accuracy of a model that predicts the most frequent output of each input."""
    max_counts = Counter[Word]()
    for (problem, _), count in row_counts.items():
        max_counts[problem] = max(max_counts[problem], count)
    return max_counts.total() / sum(row_counts.values())
