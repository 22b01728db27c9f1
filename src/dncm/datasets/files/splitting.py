"""Splits lines of text into cells, and detects the separator and the quoting."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from dncm.core.errors import UserError
from dncm.datasets.files.columns import Row
from dncm.datasets.files.validation_errors import ErrorCollector

MAX_TITLE_LINES = 20  # above a table
DEFAULT_SEPARATORS = (",", ";", "\t", "|")
CSV_SEPARATORS = (*DEFAULT_SEPARATORS, " ")  # with these, cells may be quoted
_CELL_IN_QUOTE_SYMBOLS = re.compile(r'(?<![^\t])(" (?:[^"\t\n]* )?")(?![^\t\n])')  # such as `" a b "`
_TAGGED_LINE = re.compile(r"\s*IN:\s*(.*?)\s*(?<!\S)OUT:\s*(.*?)\s*", re.IGNORECASE)


@dataclass(frozen=True)
class LineSplitter:
    """Splits lines into cells.

    Attributes:
        separator: The text between cells, or None for lines of the form `IN: … OUT: …`.
        has_quoting: Whether CSV quoting applies, if `separator` is one of `CSV_SEPARATORS`.
        skips_spaces: Whether spaces after a separator are ignored.
    """

    separator: str | None
    has_quoting: bool = True
    skips_spaces: bool = False

    def split_rows(
        self,
        lines: Iterable[str],
        first_line: int = 1,
        errors: ErrorCollector | None = None,
        blank_lines: list[int] | None = None,
    ) -> Iterator[Row]:
        """Yield the non-empty rows.

        Args:
            first_line: The line number of the first of `lines`.
            errors: Receives CSV syntax errors. Without it, parsing is lenient.
            blank_lines: Receives the numbers of the lines that have only separators.
        """
        rows: Iterable[Row]
        if self.has_quoting and self.separator in CSV_SEPARATORS:
            rows = self._parse_csv(lines, first_line, errors)
        else:
            rows = enumerate(map(self._split_line, lines), first_line)
        for row in rows:
            line_number, cells = row
            if "".join(cells).strip() or (self.separator is None and cells[1:]):
                yield row
            elif blank_lines is not None and cells[1:] and self.separator != " ":
                blank_lines.append(line_number)

    def _split_line(self, line: str) -> Sequence[str]:
        if self.separator is None:
            return match.groups() if (match := _TAGGED_LINE.fullmatch(line)) else [line]
        cells = line.removesuffix("\n").split(self.separator)
        return cells if self.separator == "\t" else list(map(str.strip, cells))

    def _parse_csv(
        self, lines: Iterable[str], first_line: int, errors: ErrorCollector | None
    ) -> Iterator[Row]:
        skips_spaces = self.skips_spaces or self.separator == " "
        reader = csv.reader(
            lines, delimiter=str(self.separator), skipinitialspace=skips_spaces, strict=errors is not None
        )
        line_number = first_line
        while True:
            try:
                for cells in reader:
                    yield line_number, cells
                    line_number = first_line + reader.line_num
                return
            except csv.Error as error:
                if errors:
                    errors.add_error(line_number, f"The row is not valid CSV ({error}). Check its quotes.")
                line_number = first_line + reader.line_num


def detect_splitter(
    head: list[str], separators: Sequence[str], suffix: str, source_name: str
) -> LineSplitter:
    """Return a splitter for the one of `separators` that splits the most lines of `head`.

    A tab or a custom separator takes priority, because it seldom occurs within a cell.
    `pandas.read_csv(sep=None)` cannot replace this: it inspects only the first line, which may be a title,
    and it does not report an ambiguous separator.

    Raises:
        UserError: No separator splits the lines, or two split them equally well.
    """
    lines = [line for line in head if line.strip()]
    if not lines:
        raise UserError(f"{source_name} contains no examples. Write one example per line.")
    if separators[1:] and any(map(_TAGGED_LINE.fullmatch, lines[:MAX_TITLE_LINES])):
        return LineSplitter(None)

    def score_separator(separator: str) -> tuple[bool, bool, int, bool, bool]:
        widths = [len(cells) for line in lines for _, cells in LineSplitter(separator).split_rows([line])]
        split_count = sum(width > 1 for width in widths)
        is_viable = split_count > 0 and (2 * split_count >= len(widths) or min(widths[-split_count:]) > 1)
        has_priority = separator == "\t" or separator not in DEFAULT_SEPARATORS
        matches_suffix = suffix == ".csv" and separator != "|"
        return is_viable, is_viable and has_priority, split_count, matches_suffix, len(set(widths)) == 1

    ranking = sorted(((score_separator(candidate), candidate) for candidate in separators), reverse=True)
    (best_score, separator), *others = ranking
    if not best_score[0]:
        description = "a comma, a semicolon, a tab or a bar" if others else repr(separator)
        raise UserError(
            f"The lines of {source_name} do not split at {description}. Pass the text between input and "
            "output as --separator, or the file of outputs as --outputs. For a file of inputs alone, use "
            "run --input-file."
        )
    if others and others[0][0] == best_score:
        raise UserError(
            f"The lines of {source_name} split at {separator!r} and at {others[0][1]!r}. Pass --separator."
        )
    return LineSplitter(separator, skips_spaces=all(f"{separator} " in line for line in lines))


def are_quotes_symbols(lines: list[str], width: int) -> bool:
    """Return whether tab-separated `lines` were written without quoting, so that a quote is a symbol.

    They were if some quote is invalid as quoting, and each line is a whole row of `width` cells.
    """
    rows = [line.removesuffix("\n").split("\t") for line in lines if line.strip()]
    quoted = [cell for cells in rows for cell in cells if cell.startswith('"') and '""' not in cell]
    has_literal_quote = any(
        not re.fullmatch(r'"[^"]*"', cell) or _CELL_IN_QUOTE_SYMBOLS.match(cell) for cell in quoted
    )
    return has_literal_quote and all(len(cells) == width for cells in rows)


def escape_quote_symbols(lines: Iterable[str]) -> Iterator[str]:
    """Quote the tab-separated cells like `" a b "`, so that CSV parsing preserves their quotes as symbols."""
    return (_CELL_IN_QUOTE_SYMBOLS.sub(r'""\1""', line) if '" ' in line else line for line in lines)
