"""Constructs outside the allowlist, and the sources from which a teacher can be compiled."""

import linecache
from textwrap import indent

import pytest
from teacher_sources import compile_teacher, execute_source

from dncm.teachers.values import Unknown, UnknownValueError, UnsupportedError, reraise_swallowed_errors

MARKER = "  # refused"
MODIFIED = "local variable of the teacher"


def make_case(name, body, construct, rewrite, definitions=""):
    """The line of `body` or `definitions` with `MARKER` is refused. Without one, it is the last of `body`."""
    if MARKER not in body + definitions:
        body += MARKER
    source = f"{definitions}\ndef teacher(ntm):\n    ntm.step()\n{indent(body, '    ')}\n    ntm.step()\n"
    return pytest.param(source, construct, rewrite, id=name)


IMPORTS = "import collections.abc, dataclasses, enum, typing\n"
DATACLASS = "@dataclasses.dataclass\nclass State:"
UNSUPPORTED_CLASSES = {
    "plain-class": "class State: pass",
    "undecorated-subclass": "@dataclasses.dataclass\nclass Base: bit: int = 0\nclass State(Base): pass",
    "inherited-dataclass": "class Base: bit = 0\n@dataclasses.dataclass\nclass State(Base): pass",
    "registered-sequence": f"@collections.abc.Sequence.register\n{DATACLASS} pass",
    "tuple-subclass": "class State(collections.namedtuple('Base', 'width')): width = 8",
    "string-enum": "class State(enum.StrEnum): A = 'a'",
    "flag": "class State(enum.Flag): ON = 1",
    "enum-base-class": "State = enum.Enum",
}
UNSUPPORTED_MEMBERS = [
    ("__hash__", "@dataclasses.dataclass(unsafe_hash=True)\nclass State: bit: int = 0"),
    ("__hash__", "@dataclasses.dataclass(frozen=True)\nclass State: __hash__ = object.__hash__"),
    ("__eq__", "@dataclasses.dataclass(eq=False)\nclass State: bit: int = 0"),
    ("__eq__", f"{DATACLASS} bit: int = dataclasses.field(default=0, compare=False)"),
    ("__init__", f"{DATACLASS} bit: int = dataclasses.field(default=0, init=False)"),
    ("__init__", f"{DATACLASS} bit: int = 1\nState.__init__.__defaults__ = (True,)"),
    ("__init__", f"{DATACLASS}\n    def __post_init__(self): pass"),
    ("bit", f"{DATACLASS} bit: typing.ClassVar[int] = 0"),
    ("bit", f"{DATACLASS}\n    @property\n    def bit(self): return 0"),
    ("bit", f"{DATACLASS}\n    @staticmethod\n    def bit(): return 0"),
    ("name", "class State(enum.Enum):\n    ON = 1\n    def name(self): return 0"),
    (
        "__hash__",
        "__name__ = 'task'\n@dataclasses.dataclass(frozen=True)\nclass State: pass\n"
        "State.__hash__.__globals__['hash'] = len",
    ),
    ("__new__", "State = collections.namedtuple('State', ())\nState.__new__.__globals__['_tuple_new'] = max"),
    ("__repr__", f"{DATACLASS} pass\nState.__repr__.__closure__[-1].cell_contents = lambda self: ''"),
    (
        "bit",
        "State = collections.namedtuple('State', 'bit')\nTEXT = repr(State.bit)\n"
        "State.bit = type('_tuplegetter', (), {'__repr__': lambda self: TEXT})()",
    ),
    ("count", "class State(typing.NamedTuple):\n    def count(self): return 0"),
    ("__slots__", "class State(enum.Enum):\n    __slots__ = ()\n    ON = 1"),
    *(
        (name, f"{DATACLASS}\n    def {name}(self, *arguments): return True")
        for name in ("keys", "__eq__", "__bool__", "__call__", "__getattr__", "__iter__", "__del__")
    ),
]


CASES = [
    *(
        make_case(name, "State()", "the class `", "no other base class", IMPORTS + definitions)
        for name, definitions in UNSUPPORTED_CLASSES.items()
    ),
    *(
        make_case(f"member-{name}", "State()", f"`State.{name}`", "plain fields", IMPORTS + definitions)
        for name, definitions in UNSUPPORTED_MEMBERS
    ),
    make_case(
        "undeclared-field", "State().bit = 1", "`bit`", "a dataclass's field", f"{IMPORTS}{DATACLASS} pass"
    ),
    make_case(
        "enum-attribute",
        "Mode.ON",
        "`Mode.ON`",
        "plain fields",
        "import enum\nclass Mode(enum.Enum): ON = 1\nMode.ON.bit = 0",
    ),
    make_case(
        "numpy-array", "TABLE[0]", "a NumPy value", "`.tolist()`", "import numpy\nTABLE = numpy.arange(2)"
    ),
    make_case("try", f"try:{MARKER}\n    pass\nexcept KeyError:\n    pass", "`try`", "with `if`"),
    make_case("try-star", f"try:{MARKER}\n    pass\nexcept* KeyError:\n    pass", "`try`", "with `if`"),
    make_case("with", f"with ntm:{MARKER}\n    pass", "`with`", "ordinary calls"),
    make_case("global", f"global total{MARKER}\ntotal = 1", "`global`", MODIFIED),
    make_case("import", "import math", "`import`", "top of the file"),
    make_case("import-from", "from math import gcd", "`import`", "top of the file"),
    make_case("class", "class State: pass", "`class`", "top of the file"),
    make_case("yield", "next(produce())", "`yield`", "Use a loop", f"def produce():\n    yield 1{MARKER}"),
    make_case(
        "yield-from", "next(produce())", "`yield from`", "loop", f"def produce():\n    yield from [1]{MARKER}"
    ),
    make_case("mapping-pattern", "match {}:\n    case {0: _}: pass", "mapping pattern", "with `if`"),
    make_case("walrus-in-comprehension", "[(x := y) for y in (0, 1)]", "`:=`", "as a loop"),
    make_case("async-generator", "stream = (x async for x in (0, 1))", "`async for`", "plain `for`"),
    make_case("del-variable", "x = 1\ndel x", "`del x`", "plain assignments"),
    make_case("decorator", f"@print\ndef helper(): pass{MARKER}", "`@print`", "plain assignments"),
    make_case(
        "deque-loop",
        f"window = deque([0], 2)\nfor x in window:{MARKER}\n    window.append(x)",
        "over a `deque`",
        "`tuple(...)`",
        "from collections import deque",
    ),
    make_case("class-of-iterator", "isinstance(zip(), zip)", "class of an iterator", "a name"),
    make_case("percent-format", "items = [0]\n'%s %s' % (items, items.pop())", "`%`", "f-string"),
    make_case("view-operator", "{0: 1}.keys() & {0}", "view of a dict", "`in`"),
    make_case(
        "tuple-cycle",
        "node = ([],)\nnode[0].append(node)\nntm.step()  # refused\nlen(node)",
        "cycle",
        "index",
    ),
    make_case("sum-with-start", "sum({(0,), (1,)}, start=())", "order of a set", "a tuple"),
    make_case("shadowed-name", "[width for width in range(width)]", "`width` as both", "Rename", "width = 2"),
    make_case(
        "raise-in-callback",
        "list(map(stop, (0, 1)))",
        "raising an error in",
        "a loop",
        f"def stop(item):\n    raise StopIteration{MARKER}",
    ),
    make_case("yield-in-message", "assert True, (yield)", "`yield`", "Use a loop"),
    make_case(
        "shadowed-class-attribute",
        "OPTIONS.bit",
        "`OPTIONS`",
        MODIFIED,
        f"{IMPORTS}{DATACLASS} bit: int = 0\nOPTIONS = State()\ndef set_bit(): OPTIONS.bit = 1",
    ),
    make_case(
        "assigned-defaults",
        "get_bit()",
        "`get_bit`",
        MODIFIED,
        "def get_bit(bit=0): return bit\ndef set_bit(): get_bit.__defaults__ = (1,)",
    ),
    make_case(
        "write-through-tuple",
        "ROWS[0][0]",
        "`ROWS`",
        MODIFIED,
        "ROWS = ([0],)\ndef set_bit(): ROWS[0][0] = 1",
    ),
    make_case(
        "reentrant-iterator",
        f"items = map(lambda item: next(items), (0, 1)){MARKER}\nnext(items)",
        "within its own function",
        "a loop",
    ),
    make_case("set-loop", "for x in {1, 2}: pass", "order of a set", "`sorted(...)`"),
    make_case("set-to-list", "list({1, 2})", "order of a set", "`sorted(...)`"),
    make_case("set-unpacking", "x, y = {1, 2}", "order of a set", "`sorted(...)`"),
    make_case("set-tie", "min({1, -1}, key=abs)", "order of a set", "`sorted(...)`"),
    make_case("set-pop", "{1, 2}.pop()", "`set.pop`", "with a loop"),
    make_case("set-text", "str({1, 2})", "formatting a set", "Format a number"),
    make_case("dict-del", "mapping = {0: 0}\ndel mapping[0]", "removing a key", "Assign None"),
    make_case(
        "raised-result", "raise report(ntm)", "result of a function", "directly", "def report(ntm): pass"
    ),
    make_case("stored-exception", "error = ValueError()", "outside `raise`", "`raise` statement"),
    make_case("call-in-assertion-message", "assert False, id(ntm)", "`id`", ""),
    make_case(
        "unbounded-iterator", "-1 in count()", "1,000,000 items", "finite", "from itertools import count"
    ),
    make_case("special-field", "State()", "`__del__`", "underscores", f"{IMPORTS}{DATACLASS} __del__: int"),
    make_case("metaclass", "State", "a metaclass", "a dataclass", "import abc\nclass State(abc.ABC): pass"),
    make_case("replaced-builtins", "len(())", "`id`", "", "__builtins__ = {'len': id}"),
    make_case("union-call", "(set | set)()", "a union of classes", "the class itself"),
    make_case("boolean-count", "count(True)", "`count` of", "integers", "from itertools import count"),
    make_case("union-of-values", "EMPTY | None | (0,)", "a union of", "`==`", "EMPTY = sentinel('EMPTY')"),
    make_case("raised-base-exception", "raise KeyboardInterrupt", "`KeyboardInterrupt`", ""),
    make_case("dict-pop", "map({0: 0}.pop, [0])", "removing a key", "Assign None"),
    make_case("cycle-text", "items = []\nitems.append((items,))\nrepr(items)", "a cycle", "Format a number"),
    make_case(
        "library-object", "print(file=LOG)", "a `StringIO`", "Do without", "import io\nLOG = io.StringIO()"
    ),
    make_case(
        "property-as-default",
        "State(0)",
        "the default of `bit`",
        "a plain field",
        f"{IMPORTS}{DATACLASS} bit: int = property(bool, print)",
    ),
    make_case("is-on-numbers", "x = y = 1000\nx is y", "`is`", "`==`"),
    make_case("is-not-on-lists", "x = y = []\nx is not y", "`is`", "`==`"),
    *(
        make_case(name, f"{name}(ntm.symbol)", f"`{name}`", "")
        for name in ("id", "hash", "getattr", "setattr", "type", "vars", "eval", "open", "super")
    ),
    make_case("library-function", "random.random()", "random`", "ordinary function", "import random"),
    make_case("numpy-function", "np.sum([1])", "`sum`", "ordinary function", "import numpy as np"),
    make_case("global-item", "LOG[0] = 1", "`LOG`", MODIFIED, "LOG = [0]"),
    make_case("global-method", "LOG.append(1)", "`LOG`", MODIFIED, "LOG = []"),
    make_case(
        "global-alias", "alias = [LOG]\nalias[0].append(1)", "modifying a global", "creates", "LOG = []"
    ),
    make_case(
        "class-attribute",
        "State.total = 1",
        "reading `State`",
        MODIFIED,
        f"{IMPORTS}{DATACLASS} total: int = 0",
    ),
    make_case(
        "default",
        "record()",
        "default argument",
        "creates",
        f"def record(log=[]):\n    log.append(1){MARKER}",
    ),
    make_case(
        "global-assigned-elsewhere",
        "ntm.step(read=MOVE)",
        "`MOVE`, which `configure` (line 2) assigns",
        MODIFIED,
        "MOVE = 0\ndef configure():\n    global MOVE\n    MOVE = 1",
    ),
    make_case(
        "global-modified-elsewhere",
        "ntm.step(read=MOVES[0])",
        "`MOVES`, which `configure` (line 2) modifies",
        MODIFIED,
        "MOVES = [0]\ndef configure():\n    MOVES[0] = 1",
    ),
    make_case("private-attribute", "len(ntm._problem)", "`_problem`", "Use only `symbol`"),
    make_case("machine-assignment", "ntm.total = 1", "modifying", "creates"),
    make_case("dunder-attribute", "ntm.__dict__", "`__dict__`", "leading underscores"),
    make_case("step-in-comprehension", "[ntm.step() for _ in range(2)]", "`step` in a", "in a loop"),
    make_case("step-in-callback", "min((0, 1), key=lambda _: ntm.step())", "`step` in a", "in a loop"),
    make_case("nan", "x = float('nan')", "the number nan", "None for a missing value"),
    make_case("computed-nan", "x = 1e999\nx - x", "the number nan", "None for a missing value"),
    make_case("nan-constant", "x = math.nan", "the number nan", "None for a missing value", "import math"),
    make_case("mutable-cell", "ntm.step(store=[1])", "a mutable value in a cell", "Use a tuple"),
    make_case("function-comparison", "helper = lambda: 0\nhelper == helper", "comparing a function", "Enum"),
    make_case("object-text", "f'{EMPTY}'", "formatting an object", "Format a number", "EMPTY = object()"),
    make_case(
        "unbounded-recursion", "recurse()", "nested calls", "loop", f"def recurse(): recurse(){MARKER}"
    ),
]


@pytest.mark.parametrize(("source", "construct", "rewrite"), CASES)
def test_error_names_location_construct_and_rewrite(tmp_path, source, construct, rewrite):
    path = tmp_path / "task.py"
    path.write_text(source)
    (line,) = [number for number, text in enumerate(source.splitlines(), 1) if text.endswith(MARKER)]
    with pytest.raises(UnsupportedError) as raised:
        compile_teacher(execute_source(source, str(path))["teacher"])
    error = raised.value
    assert construct in error.construct
    assert rewrite in error.rewrite != ""
    assert str(error) == f"{path}, line {line}: {error.construct} is not supported. {error.rewrite}"


def test_error_that_a_function_in_c_discards_is_raised_again():
    with pytest.raises(UnknownValueError), reraise_swallowed_errors():
        sentinel("EMPTY") | None | (Unknown(frozenset(), int),)


def test_changed_default_of_a_helper_is_detected():
    source = "def get_move(move=0): return move\ndef teacher(ntm): ntm.step(read=get_move())"
    namespace = execute_source(source, "<defaults>")
    table = compile_teacher(namespace["teacher"])
    namespace["get_move"].__defaults__ = (1,)
    with pytest.raises(UnsupportedError, match="other code has changed"):
        table.interpreter.constants.check_unchanged()


def test_globals_must_be_a_plain_dict():
    namespace = type("Namespace", (dict,), {})(__name__="__main__")
    execute_source("def teacher(ntm): ntm.step()", "<namespace>", namespace)
    with pytest.raises(UnsupportedError, match="load it from its file"):
        compile_teacher(namespace["teacher"])


HELPER_CELL = "import math\n\ndef get_move(symbol):\n    return math.gcd(symbol, 1) - symbol\n"
TEACHER_CELL = """\
import operator

def teacher(ntm):
    while ntm.symbol is not None:
        ntm.step(read=operator.neg(get_move(ntm.symbol)), store=ntm.symbol)
    ntm.step()
"""


def list_actions(table):
    return {situation: (row.action, row.next_state) for situation, row in table.rows.items()}


def test_notebook_cells_compile_to_the_same_table_as_a_file(tmp_path):
    namespace = execute_source(HELPER_CELL, "<cell 1>", per_statement=True)
    execute_source(TEACHER_CELL, "<cell 2>", namespace, per_statement=True)
    (path := tmp_path / "task.py").write_text(HELPER_CELL + TEACHER_CELL)
    expected = compile_teacher(execute_source(path.read_text(), str(path))["teacher"])
    assert list_actions(compile_teacher(namespace["teacher"])) == list_actions(expected) != {}


@pytest.mark.parametrize("replacement", ["", TEACHER_CELL.replace("neg", "abs")], ids=["missing", "edited"])
def test_source_must_match_the_loaded_code(replacement):
    namespace = execute_source(TEACHER_CELL, "<cell 3>", per_statement=True)
    linecache.cache["<cell 3>"] = len(replacement), None, replacement.splitlines(keepends=True), "<cell 3>"
    with pytest.raises(UnsupportedError, match="unavailable or edited since loading"):
        compile_teacher(namespace["teacher"])
