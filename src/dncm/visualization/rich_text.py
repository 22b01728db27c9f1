"""Text that distinguishes a user's symbols from a picture's labels, such as the symbol "end" from the end."""

from collections.abc import Iterable
from typing import Literal

from dncm.core.alphabet import Alphabet, Notation
from dncm.core.symbols import Word
from dncm.visualization.labels import escape_missing_glyphs

type Phrase = tuple[str, ...]  # the picture's labels at even indices, and the user's symbols at odd ones

DELIMITER_MARK: Phrase = ("delim",)
END_MARK: Phrase = ("end",)


def make_symbol_phrase(value: object) -> Phrase:
    """Return the phrase that consists of the single symbol `value`."""
    return "", format_symbol_value(value)


def format_symbol_value(value: object) -> str:
    """Format a symbol. A tuple or a list gets no spaces, which a picture would mark as part of the symbol."""
    if type(value) is not tuple and type(value) is not list:
        return str(value)
    items = ",".join(repr(item) if type(item) is str else format_symbol_value(item) for item in value)
    return f"({items})" if type(value) is tuple else f"[{items}]"


def list_word_tokens(notation: Notation, word: Word) -> list[str]:
    """Return the symbols of `word` as text. A custom `notation` gives its tokens, such as whole numbers."""
    return list(map(str, word)) if isinstance(notation, Alphabet) else notation.spell(word).split()


def format_phrase(phrase: Phrase, max_length: int = 12) -> str:
    """Format `phrase` for a figure, with each symbol truncated to `max_length` characters.

    A symbol is quoted if it is empty, or contains a space or a non-printable character.
    """
    parts = list(phrase)
    for index in range(1, len(parts), 2):
        text = parts[index]
        is_visible = text.isprintable() and text and " " not in text
        parts[index] = truncate_text(text if is_visible else repr(text), max_length)
    return "".join(parts)


def format_symbols(symbols: Iterable[str], max_length: int) -> str:
    """Format a sequence of `symbols` for a figure, in at most `max_length` characters."""
    return truncate_text(" ".join(format_phrase(make_symbol_phrase(text)) for text in symbols), max_length)


def get_font_style(phrase: Phrase) -> Literal["italic", "normal"]:
    """Return Matplotlib's font style for `phrase`: italic if it is only a label."""
    return "italic" if len(phrase) == 1 else "normal"


def truncate_text(text: str, max_length: int) -> str:
    """Truncate `text` to `max_length` characters, or to a third of that if a figure must escape some."""
    if escape_missing_glyphs(text[:max_length]) != text[:max_length]:
        max_length //= 3
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"
