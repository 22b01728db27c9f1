import pytest
from hypothesis import given, strategies as st

import dncm
from dncm.registry import TASKS, find_task


@pytest.mark.parametrize(
    ("symbols", "text", "word"),
    [
        ("ab", "abba", ("a", "b", "b", "a")),
        ("ab", " a b ", ("a", "b")),
        ("ab ", "a b", ("a", " ", "b")),
        ("01", "0 1", ("0", "1")),
        (["007", "NA"], "NA 007", ("NA", "007")),
        ([1, -2, "|"], "1,-2 |", (1, -2, "|")),
        ([0, 2], "2.0\t0.0e+00\t\t", (2, 0)),
        ([0, 2], "2,,0", (2, "", 0)),
        ([1, ","], "1 , 1", (1, ",", 1)),
        ([0, 1], "0001", (0, 0, 0, 1)),
        ([0, 1, "end"], "10", (1, 0)),
        ([1, 2, "+"], "12+1", (1, 2, "+", 1)),
        ([0, 1, 10], "10", (10,)),
        ([0, 1, 10], "01", ("01",)),
        ([1, 2], "1 12", (1, 12)),
        ("01", "1.0", ("1",)),
        (["turn", "turn left", "left"], "left turn left turn", ("left", "turn left", "turn")),
        ([0, 1], "(0, np.int64(1))", (0, 1)),
        ("[]", "[]", ("[", "]")),
        ("[]", "['[', ']']", ("[", "]")),
        (["go", " "], '["go", " "]', ("go", " ")),
    ],
)
def test_text_parses_and_round_trips(symbols, text, word):
    assert dncm.Alphabet(symbols).word(text) == word
    assert "" in word or dncm.Alphabet(symbols).word(dncm.Alphabet(symbols).spell(word)) == word


@pytest.mark.parametrize("symbols", [[], [1, 1], [1, "1"], [0.5], [True, False], [None]])
def test_invalid_alphabet_is_rejected(symbols):
    with pytest.raises(dncm.UserError):
        dncm.Alphabet(symbols)


def test_set_of_symbols_is_sorted():
    assert dncm.Alphabet(set("hello")).symbols == tuple("ehlo")


@given(name=st.sampled_from(list(TASKS)), text=st.text() | st.text("0123 ,|?-"))
def test_any_text_round_trips_or_raises_user_error(name, text):
    task = find_task(name).members()[0]
    try:
        problem = task.read(text)
    except dncm.UserError:
        return
    assert task.read(task.notation.spell(problem)) == problem
