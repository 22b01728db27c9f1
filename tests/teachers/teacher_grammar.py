"""A grammar of teachers within the compiler's allowlist.

Every function has the variables `x` and `y`. The nonterminals are:

    $E  an expression whose value is 0, 1 or 2, which keeps the state space finite
    $P  an $E without a step or `:=`, for a comprehension or a callback
    $B  a condition
    $I  a finite iterable of values of $E
    $T  a call of `step`
    $S  a block, alone on its line
    $L  a block in a loop, which may end in `break` or `continue`

`$N` is replaced by a number that is unique to one use of a production.
"""

import random
import re
from itertools import count
from textwrap import indent
from typing import NamedTuple


class Feature(NamedTuple):
    """Source for the module and for the start of the teacher, with the productions that use it."""

    definitions: str = ""
    setup: str = ""
    expressions: tuple[str, ...] = ()
    statements: tuple[str, ...] = ()


PRELUDE = """\
import dataclasses, enum, functools, itertools, operator
from collections import deque
from typing import NamedTuple
from dncm import REWIND

def emit_if_due(ntm, symbol):
    return symbol if ntm.symbol is None and not ntm.at_delimiter else None

def get_digit(value):
    return value if isinstance(value, int) else 0

def step_with(ntm, value):
    ntm.step(write=value - 1)
    return (value + (ntm.symbol or 0)) % 3
"""
ATOMS = (
    "x",
    "x",
    "y",
    "y",
    "0",
    "1",
    "2",
    "(ntm.symbol or 0)",
    "get_digit(ntm.value)",
    "int(ntm.at_delimiter)",
)
EXPRESSIONS = (
    "(($E + $E) % 3)",
    "(($E - 2 * $E) % 3)",
    "((-$E // 2 ^ $E << 1) % 3)",
    "($E if $B else $E)",
    "($E or $E)",
    "($E and $E or $E)",
    "int($B)",
    "min($E, $E)",
    "(x := $E)",
    "((y + (y := $E) + 2 * y) % 3)",
    "step_with(ntm, $E)",
    "((x + step_with(ntm, $E) + y) % 3)",
    "($E, $E, $E)[$E]",
    "[*$I, $E][::-1][0]",
    "{0: $E, $E: $E}.get($E, 2)",
    "(sum($P for y in $I if $P) % 3)",
    "(sum([item * 2 + $P for item in $I for _ in range(item)]) % 3)",
    "len({($P + item) % 2 for item in $I})",
    "{key: $P for key in $I}.get(x, 1)",
    "max($I, key=lambda y: $P, default=0)",
    "(lambda x, y=$E: $P)($E)",
    "int(f'{($E)}{($E):02d}'[-3])",
)
CONDITIONS = (
    "($E == $E)",
    "($E != $E)",
    "($E < $E <= $E)",
    "($E >= $E != $E)",
    "($E in $I)",
    "($E not in {0, $E})",
    "(not $E)",
    "(($E, $E) < ($E, $E))",
    "($B and $B)",
    "($B or $B)",
    "(ntm.value is None)",
    "(ntm.symbol is not None)",
    "(ntm.at_delimiter is True)",
    "any($P for x in $I)",
    "all($P != y for x in $I)",
)
ITERABLES = (
    "range($E)",
    "range(2, $E, -1)",
    "($E, $E)",
    "[$E]",
    "reversed([$E, $E])",
    "sorted({$E, $E})",
    "itertools.repeat($E, $E)",
    "filter(None, ($E, $E))",
    "map(lambda x: $P, (0, 2))",
    "($P for x in (1, 2))",
)
STEPS = (
    "ntm.step(read=x - 1, write=y - 1)",
    "ntm.step(read=$E - 1, emit=emit_if_due(ntm, $E))",
    "ntm.step(write=$E - 1, store=$E % 2)",
    "ntm.step(read=REWIND if $B else +1, write=$E - 1)",
    "ntm.step(**{'read': $E - 1}, store=2 if $B else None)",
)
SIMPLE_STATEMENTS = (
    "x = $E",
    "y = $E",
    "x = y = $E",
    "x, y = y, $E",
    "y: UndefinedName = $E",
    "x += $E; x %= 3",
    "[y, *_], x = ($E, $E, 0), $E",
    "$T",
    "$T",
)
COMPOUND_STATEMENTS = (
    "if $B:\n    $S",
    "if $B:\n    $S\nelif $B:\n    $S\nelse:\n    $S",
    "for y in $I:\n    $L",
    "for x in $I:\n    $L\nelse:\n    $S",
    "for x, y in enumerate(($E, $E), 1):\n    $L",
    "for x, y in zip($I, $I):\n    $L\nelse:\n    $S",
    "remaining$N = $E\nwhile (remaining$N := remaining$N - 1) >= 0:\n    $L\nelse:\n    $S",
    "match $E:\n    case 0 | 2 if $B:\n        $S\n    case 1:\n        $S\n    case y:\n        $S",
    "match $E, $E:\n    case (0, y) | (y, 1) if $B:\n        $S\n    case [2 as x, *_]:\n        $S",
    "match list($I):\n    case []:\n        $S\n    case [*_, int(x), 1 | 2]:\n        $S\n"
    "    case [y, *rest] if not rest:\n        $S",
    "match ntm.value:\n    case None:\n        $S\n    case bool():\n        $S\n"
    "    case int(y):\n        $S",
)
FAILING_STATEMENTS = (
    "assert $E + $E < 3, 'message'",
    "if $E + $E > 2:\n    raise ValueError('message')",
    "x = 2 // (3 - $E - $E) % 3",
    "y = (0, 2, 1)[$E + $E]",
    "if $E < 2:\n    unbound$N = 1\nx = unbound$N",
    "if $E < 2:\n    captured$N = 1\nx = (lambda: captured$N)()",
    "if $E < 2:\n    shared$N = 1\ny = shared$N\nx = (lambda: shared$N)()",
    "ntm.step(read=$E + $E - 1)",
    "if $E == 2:\n    ntm.step(emit=x + y)",
    "if $E + $E > 2:\n    return x",
)
FEATURES = {
    "helper": Feature(
        "def helper(ntm, x, /, y=1, *rest: int, offset=2, **options) -> int:\n    $S\n"
        "    return ($E + offset + sum(rest) + 2 * len(options)) % 3",
        expressions=(
            "helper(ntm, $E)",
            "helper(ntm, $E, offset=$E, y=$E)",
            "helper(ntm, $E, *$I, extra=$E)",
            "helper(*(ntm, $E), **{'offset': $E})",
            "functools.partial(helper, ntm, offset=$E)($E)",
        ),
    ),
    "recursion": Feature(
        "def descend(ntm, x, y):\n    if not x:\n        return y\n"
        "    return (descend(ntm, x - 1, $E) + $E + x) % 3",
        expressions=("descend(ntm, $E, $E)",),
    ),
    "nonlocal": Feature(
        setup="def update(y=$E):\n    nonlocal x\n    $S\n    x = (x + y) % 3\n    return $E",
        expressions=("update()", "((x + update($E) + 2 * x) % 3)"),
    ),
    "closure": Feature(
        "def make_counter(value):\n    def increment(amount):\n        nonlocal value\n"
        "        value = (value + amount) % 3\n        return value\n    return increment, lambda: value",
        "increment, get_value = make_counter($E)",
        ("increment($E)", "get_value()"),
        ("increment, _ = make_counter($E)", "increment, get_value = make_counter($E)"),
    ),
    "late_binding": Feature(
        setup="getters = [lambda: x, lambda x=x: x, *[lambda: item for item in (1, 2)]]",
        expressions=("getters[$E]()",),
        statements=("getters[1] = lambda x=$E: x", "getters.reverse()"),
    ),
    "generator": Feature(
        setup="stream = ($P for y in (0, 1, 2) if y != x)",
        expressions=("next(stream, 2)", "int($E in stream)"),
        statements=("stream = ((x + y) % 3 for y in $I)", "for y in stream:\n    $L"),
    ),
    "list": Feature(
        setup="items = [0, 1]\nalias = items",
        expressions=("items[$E % 2]", "alias[-1]", "alias.count($E)", "int(items == alias)"),
        statements=(
            "items[$E % 2] = $E % 2",
            "alias[$E % 2] ^= $E % 2",
            "alias = items if $B else items.copy()",
            "alias += [$E % 2]; del alias[0]",
            "items.reverse()",
            "for y in items:\n    alias[1] = 1 - y\n    $L",
        ),
    ),
    "dict": Feature(
        setup="mapping = {0: 1}\nholder = [mapping]",
        expressions=("mapping.get($E, 2)", "holder[0].setdefault($E % 2, 0)"),
        statements=(
            "holder[0][$E % 2] = 1",
            "y = mapping.get($E, 1)",
            "holder = [{**mapping} if $B else mapping]",
            "for x, y in tuple(mapping.items()):\n    $L",
        ),
    ),
    "dict_iteration": Feature(
        setup="registers = {1: 0}",
        expressions=("next(iter(registers.values()))", "len(registers)"),
        statements=("registers[$E % 2] = $E % 2", "for x, y in registers.items():\n    $L"),
    ),
    "set": Feature(
        setup="members = set()\nshared = members",
        expressions=("int($E in members)", "len(shared)", "max(members, default=2)"),
        statements=(
            "members.add($E % 2)",
            "shared ^= {$E % 2}",
            "shared.discard($E)",
            "shared = members if $B else members | {1}",
        ),
    ),
    "deque": Feature(
        setup="window = deque([0], maxlen=2)",
        expressions=("window[0]", "sum(window)"),
        statements=("window.append($E % 2)", "window.rotate($E)"),
    ),
    "dataclass": Feature(
        "@dataclasses.dataclass\nclass State:\n    value: int = 1\n    flag: bool = False\n"
        "    def double(self):\n        return 2 * self.value % 3\n"
        "    def advance(self, ntm, x, y=2):\n        $S\n        self.value = (self.value + x) % 3\n"
        "        return y",
        "state = other = State()",
        ("state.value", "other.double()", "state.advance(ntm, $E)", "int(state == State($E))"),
        (
            "other.value = $E",
            "other = state if $B else dataclasses.replace(state, flag=True)",
            "match other:\n    case State(0, flag=False):\n        $S\n    case State(y) if $B:\n        $S",
        ),
    ),
    "named_tuple": Feature(
        "class Pair(NamedTuple):\n    left: int\n    right: int = 1",
        "pair = Pair(0)",
        ("pair.left", "pair[1]", "int(pair < ($E, $E))"),
        (
            "pair = pair._replace(right=$E)",
            "pair = Pair(right=$E % 2, left=$E % 2)",
            "y, x = pair",
            "match pair:\n    case Pair(1, y) | Pair(left=y, right=0):\n        $S\n"
            "    case x, _:\n        $S",
        ),
    ),
    "enum": Feature(
        "class Mode(enum.Enum):\n    LEFT = 0\n    STAY = 1\n    RIGHT = 2",
        "mode = Mode.STAY",
        ("mode.value", "int(mode is Mode.LEFT)", "(len(mode.name) % 3)"),
        (
            "mode = Mode($E)",
            "for mode in Mode:\n    $L",
            "match mode:\n    case Mode.LEFT | Mode.RIGHT:\n        $S\n    case _:\n        $S",
        ),
    ),
    "singletons": Feature(
        "UNSET = sentinel('UNSET')",
        "held = UNSET",
        ("int(held is UNSET)", "(2 if held is True else int(held == 1))", "int(held is not None)"),
        ("held = (UNSET, None, True)[$E]", "held = (1, True, 1.0)[$E]"),
    ),
    "stored_values": Feature(
        "@dataclasses.dataclass(frozen=True)\nclass Token:\n    kind: int\n"
        "CELLS = ((0, 'a'), Token(1), frozenset({1}))",
        statements=("ntm.step(store=CELLS[$E] if $B else None)",),
        expressions=("int(ntm.value == Token(1))", "int(isinstance(ntm.value, tuple | frozenset))"),
    ),
    "constants": Feature(
        "TABLE = [[1, 2, 0], [0, 0, 2], [2, 1, 1]]\nLOOKUP = frozendict({0: 2, 1: 0})",
        "row = TABLE[0]",
        ("TABLE[$E][$E]", "row[$E]", "LOOKUP.get($E, 1)", "(LOOKUP | {2: $E})[$E]"),
        ("row = TABLE[$E]", "for x, y in LOOKUP.items():\n    $L"),
    ),
    "cycle": Feature(
        setup="phases = itertools.cycle((0, $E, 1))",
        expressions=("next(phases)",),
        statements=("for x, y in zip(range($E), phases):\n    $L",),
    ),
    "count": Feature(
        statements=("for x, y in zip($I, itertools.count()):\n    $L",),
        expressions=("next(y for y in itertools.count($P, -1) if y <= x)",),
    ),
    "counter": Feature(setup="total = 0", statements=("total += 1", "total = total + 1 + $E")),
    "log": Feature(setup="log = []", statements=("log.append($E)",)),
}
# Each iteration starts with a step, so that `continue` cannot loop without one.
MAIN_LOOPS = (
    "while True:\n    $T\n    $F\n    $S",
    "while ntm.symbol is not None or ntm.at_delimiter:\n    $T\n    $F\n$S\n$T\n$F\n$T",
    "while ntm.symbol is not None or ntm.at_delimiter or $B:\n    $T\n    $F\n    $L\nelse:\n    $T",
    "for index in itertools.count():\n    $T\n    $S\n    $F",
)
_HAS_EFFECT = re.compile(r":=|\(\*?\(?ntm,|helper|update\(")
_SYMBOL = re.compile(r"^( *)\$([SLF])$|\$([EPBIT])", re.MULTILINE)


class TeacherGenerator:
    """`$F` is a block that updates and reads each of the chosen `features`."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        names = list(FEATURES)
        self.features = list(dict.fromkeys([names[seed % len(names)], self.rng.choice(names)]))
        self._numbers = count()
        self._active = []

    def generate_source(self):
        features = [FEATURES[name] for name in self.features]
        definitions = [self._expand(feature.definitions, 2) for feature in features]
        setup = [self._expand(feature.setup, 2) for feature in features]
        self._active = features
        body = "\n".join(["x, y = 0, 1", *setup, self._expand(self.rng.choice(MAIN_LOOPS), 3)])
        return "\n".join([PRELUDE, *definitions, "def teacher(ntm):", indent(body, "    "), ""])

    def _expand(self, template, depth, is_pure=False):
        """Replace each nonterminal of `template` by a derivation of at most about `depth` levels."""

        def replace(match):
            if match[2]:
                return indent(self._generate_block(match[2], depth), match[1])
            # CPython does not allow `:=` in the iterable of a comprehension.
            in_comprehension = match[3] == "I" and not template.startswith("for ")
            return self._generate_expression(match[3], depth, is_pure or in_comprehension or match[3] == "P")

        return _SYMBOL.sub(replace, template.replace("$N", str(next(self._numbers))))

    def _generate_expression(self, symbol, depth, is_pure):
        productions = {"B": CONDITIONS, "I": ITERABLES, "T": STEPS}.get(symbol, EXPRESSIONS)
        if symbol in "EP":
            if depth <= 0 or self.rng.random() < 0.4:
                return self.rng.choice(ATOMS)
            if self.rng.random() < 0.4:
                productions = [rule for feature in self._active for rule in feature.expressions]
        allowed = [rule for rule in productions if not (is_pure and _HAS_EFFECT.search(rule))]
        return self._expand(self.rng.choice(allowed or ATOMS), depth - 1, is_pure)

    def _generate_block(self, symbol, depth):
        rng = self.rng
        if symbol == "F":
            rules = [rng.choice(feature.statements) for feature in self._active if feature.statements]
            reads = [rng.choice(feature.expressions) for feature in self._active if feature.expressions]
            rules += [f"{name} = {read}" for name, read in zip("xy", reads, strict=False)]
            rng.shuffle(rules)
        else:
            is_compound = depth > 1 and rng.random() < 0.3 * depth
            rules = [rng.choice(COMPOUND_STATEMENTS if is_compound else SIMPLE_STATEMENTS)]
            rules += [rng.choice(FAILING_STATEMENTS)] * (rng.random() < 0.2)
            if symbol == "L" and rng.random() < 0.6:
                rules.insert(rng.randrange(2), f"if $B:\n    {rng.choice(['break', 'continue'])}")
        return "\n".join(
            self._expand(rule, min(depth - 1, 1) if "\n" not in rule else depth - 1) for rule in rules
        )
