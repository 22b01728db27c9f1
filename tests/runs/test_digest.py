"""A digest changes with every edit that can change a result, and with nothing else."""

import ast
import importlib
import json
import linecache
import os
import runpy
import subprocess
import sys
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

import dncm
from dncm.experiments.papers.reproduce import EXPERIMENTS
from dncm.registry import TASKS, find_task
from dncm.runs.digest import Comparison, UndigestibleError, compare_digest, compute_digest
from dncm.runs.digest.names import find_public_name

IMPORTS = """
import argparse, array, collections, contextlib, dataclasses, enum, fractions, functools, importlib, logging
import operator, random, re, sys, threading, types, typing
import equinox as eqx, jax, jax.numpy as jnp, numpy as np, pandas as pd, pydantic
"""
# In each source, `VALUE` is the literal to edit.
VALUES = [
    "VALUE",
    "VALUE * 10**5000",
    "[0, [VALUE]]",
    "{(0, 1): VALUE}",
    "{'a', 'b', VALUE}",
    "{frozenset({'a', VALUE}), ('b', 'c')}",
    "frozendict(a=VALUE)",
    "types.MappingProxyType({'a': VALUE})",
    "{VALUE: 0}.keys()",
    "collections.deque([VALUE])",
    "collections.defaultdict(lambda: VALUE)",
    "bytearray([VALUE])",
    "array.array('i', [VALUE])",
    "range(VALUE)",
    "fractions.Fraction(VALUE, 3)",
    "argparse.Namespace(a=VALUE)",
    "re.compile('aVALUE')",
    "np.array([[0, VALUE], [0, 0]]).T",
    "np.zeros((0, VALUE))",
    "np.array([None, VALUE])",
    "np.ma.array([5, 5], mask=np.arange(2) == VALUE)",
    "np.float32(VALUE)",
    "np.random.default_rng(VALUE)",
    "jnp.array([VALUE], jnp.bfloat16)",
    "jax.random.key(VALUE)",
    "pd.Series([0, VALUE])",
    "pd.Series([0], index=['aVALUE'])",
    "pd.DataFrame({'a': [0], 'b': pd.Categorical(['xVALUE'])})",
    "operator.itemgetter(VALUE)",
    "functools.partial(max, VALUE)",
    "functools.wraps(np.sum)(lambda: VALUE)",
    "{'a': VALUE}.get",
    "jax.jit(lambda: VALUE)",
    "jax.vmap(lambda: VALUE)",
    "eqx.filter_jit(lambda: VALUE)",
    "np.vectorize(lambda: VALUE)",
    "contextlib.contextmanager(lambda: VALUE)",
    "(np.sum, np.ma.sum, jnp.sum)[VALUE]",
    "(lambda: 0, lambda: 1, lambda: lambda: 1)[VALUE]",
    "(lambda number: lambda: number)(VALUE)",
    "lambda number=VALUE: number",
    "lambda *, number=VALUE: number",
]
DEFINITIONS = [
    "@functools.cache\ndef TABLE(): return VALUE",
    "@functools.cache\ndef TABLE(): pass\nTABLE.size = VALUE",
    "def TABLE(): pass\nTABLE.size = VALUE",
    "@functools.singledispatch\ndef TABLE(x): pass\n@TABLE.register\ndef _(x: int): return VALUE",
    "def TABLE():\n class Local:\n  size: int = VALUE\n return Local",
    "class TABLE: _size = VALUE",
    "type TABLE = typing.Literal[VALUE]",
    "class Base: size = VALUE\nclass TABLE(Base): pass",
    "class TABLE:\n @property\n def size(self): return VALUE",
    "class TABLE:\n @functools.cached_property\n def size(self): return VALUE",
    "class TABLE:\n @classmethod\n def __call__(cls): return VALUE",
    "class Slotted: __slots__ = ('size',)\nTABLE = Slotted()\nTABLE.size = VALUE",
    "class Options(dict): __getattr__ = dict.__getitem__\nTABLE = Options(size=VALUE)",
    "class Sized:\n def get(self): return self.size\nitem = Sized()\nitem.size = VALUE\nTABLE = item.get",
    "class Color(enum.Enum):\n RED = 0\n BLUE = VALUE\n GREEN = 7\nTABLE = {Color.RED, Color.GREEN}",
    "class TABLE(typing.NamedTuple): size: int = VALUE",
    "class TABLE(pydantic.BaseModel): size: int = VALUE",
    "class TABLE(eqx.Module): size: int = eqx.field(static=True, default=VALUE)",
    "@dataclasses.dataclass(slots=True)\nclass TABLE: size: int = VALUE",
    "@dataclasses.dataclass\nclass TABLE: sizes: list = dataclasses.field(default_factory=lambda: [VALUE])",
    "TABLE = [VALUE]\nTABLE.append(TABLE)",
    "TABLE = VALUE\nfor _ in range(5000): TABLE = [TABLE, TABLE]",
    "size = VALUE\ndef TABLE(): return eval('size + 1')",
    "size = VALUE\ndef TABLE(name): return globals()[name]",
]
SOURCES = [
    f"{IMPORTS}\n{definition}\ndef function(): return TABLE\n"
    for definition in [*(f"TABLE = {value}" for value in VALUES), *DEFINITIONS]
]


@pytest.fixture
def load_function(tmp_path):
    """Return a function that runs source from a new file, and returns the `function` that it defines."""
    indices = count()

    def load_source(source):
        path = tmp_path / f"source_{next(indices)}.py"
        path.write_text(source)
        return runpy.run_path(str(path))["function"]

    return load_source


def execute_as_notebook(source, filename="<string>"):
    namespace = {"__name__": "__main__"}
    for statement in ast.parse(source).body:  # as a notebook does
        exec(compile(ast.Module([statement], []), filename, "exec"), namespace)
    return namespace["function"]


@pytest.mark.parametrize("source", SOURCES, ids=[*VALUES, *DEFINITIONS])
def test_digest_changes_with_an_edit_but_not_with_a_comment(source, load_function):
    original = compute_digest(load_function(source.replace("VALUE", "1")))
    assert original.startswith("source1:")
    assert compute_digest(load_function("# A comment.\n" + source.replace("VALUE", "1"))) == original
    assert compare_digest(original, load_function(source.replace("VALUE", "2"))) is Comparison.CHANGED


def test_digest_is_the_same_with_other_hash_seeds(tmp_path):
    for index, source in enumerate(SOURCES):
        (tmp_path / f"{index}.py").write_text(source.replace("VALUE", "1"))
    program = f"""
import json, runpy
from dncm.runs.digest import compute_digest
print(json.dumps([
    compute_digest(runpy.run_path(f"{{index}}.py")["function"]) for index in range({len(SOURCES)})
]))
"""
    outputs = [
        subprocess.check_output(
            [sys.executable, "-c", program], cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in ("1", "2")
    ]
    assert json.loads(outputs[0]) == json.loads(outputs[1])


PINNED_SOURCE = """
import dataclasses, enum, math, typing
WEIGHTS = {"a": (1, 2.5), "b": {3, None}}
class Move(enum.Enum):
    LEFT = -1
class Pair(typing.NamedTuple):
    first: int = 0
@dataclasses.dataclass
class State:
    total: int = 0
    def add(self, number): self.total += number
def function(word, scale=2):
    import json
    state = State()
    for symbol in word:
        state.add(math.gcd(WEIGHTS[symbol][0], scale) * Move.LEFT.value)
    return json.dumps([f"{state.total:>4}" for _ in Pair()])
"""


def test_digest_is_pinned(load_function):
    """If this digest changes, stored runs are refused as edited. Give the scheme a new name instead."""
    assert compute_digest(load_function(PINNED_SOURCE)) == "source1:3419f71512f60d14"


def test_digest_distinguishes_singleton_patterns(load_function):
    source = "def function(value):\n match value:\n  case {}: return 1\n"
    assert (
        len({compute_digest(load_function(source.format(pattern))) for pattern in (None, False, True)}) == 3
    )


def test_documentation_layout_and_unused_globals_do_not_count(load_function):
    original = "def function(item):\n  step = 1\n  return item.size + step"
    documented = 'step = size = 5\ndef function(item: Unknown) -> int:\n  "Text."\n  step = 1\n'
    documented += "  return (\n item.size\n + step)"
    assert compute_digest(load_function(original)) == compute_digest(load_function(documented))


def test_digest_describes_the_loaded_code_after_its_file_is_edited(load_function, tmp_path):
    source = "def function(): return 1001"
    stored = compute_digest(load_function(source))
    commented = load_function("\n" + source)
    (tmp_path / "source_1.py").write_text("\n\n# A comment.\n" + source)
    assert compute_digest(commented) == stored

    edited = load_function("def function(): return 1002")
    (tmp_path / "source_2.py").write_text(source)
    with pytest.raises(UndigestibleError, match=r"source_2.py, line 1: .* edited after it was loaded"):
        compare_digest(stored, edited)
    assert compare_digest(compute_digest(edited), load_function(source)) is Comparison.CHANGED


def test_notebook_cell_has_the_digest_of_a_file(load_function, monkeypatch):
    source = "import math\ndef function(size): return math.isqrt(size) + 1003\n"
    monkeypatch.setitem(linecache.cache, "<cell-1>", (len(source), None, source.splitlines(True), "<cell-1>"))
    assert compute_digest(execute_as_notebook(source, "<cell-1>")) == compute_digest(load_function(source))


def test_code_without_source_is_compared_by_bytecode_within_one_python_version():
    source = "def function():\n class Local: size = 1004\n return Local"
    stored = compute_digest(execute_as_notebook(source))
    assert compare_digest(stored, execute_as_notebook("\n" + source)) is Comparison.UNCHANGED
    assert compare_digest(stored, execute_as_notebook(source.replace("1004", "1005"))) is Comparison.CHANGED
    other_version = stored.replace(sys.implementation.cache_tag, "cpython-399")
    assert compare_digest(other_version, execute_as_notebook(source)) is Comparison.INCOMPARABLE


@pytest.mark.parametrize(
    ("source", "counts_unused"),
    [
        ("import digest_helper\ndef function(): return digest_helper.flip(0)", False),
        ("lazy import digest_helper\ndef function(): return digest_helper.flip(0)", False),
        ("lazy from digest_helper import flip\ndef function(): return flip(0)", False),
        ("import digest_package.inner\ndef function(): return digest_package.inner.flip(0)", False),
        ("def function():\n from digest_helper import flip\n return flip(0)", False),
        ("def function():\n from digest_package import inner\n return inner.flip(0)", True),
        ("def function():\n import digest_helper\n return digest_helper.flip(0)", True),
        ("import digest_helper\ndef function(): return getattr(digest_helper, 'flip')(0)", True),
    ],
)
def test_digest_follows_imports_of_user_modules(source, counts_unused, load_function, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "digest_package").mkdir()

    def compute_helper_digest(mask, unused):
        for path in ("digest_helper.py", "digest_package/inner.py"):
            helper_source = f"MASK = {mask}\nUNUSED = {unused}\ndef flip(bit): return bit ^ MASK"
            (tmp_path / path).write_text(helper_source)
        importlib.invalidate_caches()
        function = load_function(source)
        before_import = compute_digest(function)
        assert function() == mask
        assert compute_digest(function) == before_import
        for name in ("digest_helper", "digest_package", "digest_package.inner"):
            sys.modules.pop(name, None)
        return before_import

    original = compute_helper_digest(mask=1, unused=0)
    assert compute_helper_digest(mask=0, unused=0) != original
    assert (compute_helper_digest(mask=1, unused=1) != original) == counts_unused


@pytest.mark.parametrize(
    "source",
    [
        "memo = {}\ndef function(): memo[len(memo)] = 1",
        "memo = {0: []}\ndef function(): memo[0].append(1)",
        "totals = np.zeros(2)\ndef function(): totals[0] += 1",
        "calls = 0\ndef function():\n global calls\n calls += 1",
        "def function(): function.calls += 1\nfunction.calls = 0",
        "class Stats: calls = 0\ndef function(): Stats.calls += 1",
        "stats = types.SimpleNamespace()\ndef function(): stats.last = 1",
        "def make(calls):\n def add():\n  nonlocal calls\n  calls += 1\n return add\nfunction = make(0)",
        "@functools.cache\ndef function(): return 1",
        "class A:\n @functools.cached_property\n def b(self): return 1\na = A()\ndef function(): return a.b",
        "class Mode(enum.Flag):\n A = 1\n B = 2\ndef function(): return ~Mode.A, Mode.A | Mode.B",
        "double = jax.jit(lambda x: 2 * x)\ndef function(): return double(1)",
        "double = np.vectorize(lambda x: 2 * x, otypes=[int])\ndef function(): return double([1])",
        "table = pd.DataFrame({'a': [1]})\ntable['b'] = 2\ndef function(): return table.T, table.loc[0, 'a']",
        "log = logging.getLogger(__name__)\ndef function(): log.debug(__file__)",
        "from sys import stderr\ndef function(): print(file=stderr)",
        "lock = threading.Lock()\ndef function(): lock.acquire()",
        "rng = random.Random()\ndef function(): return rng.random()",
        "rng = np.random.default_rng()\ndef function(): return rng.random()",
        "from numpy.random import rand\ndef function(): return rand()",
        "def function():\n with contextlib.suppress(ImportError): import digest_optional_module",
    ],
)
def test_running_code_does_not_change_its_digest(source, load_function):
    function = load_function(IMPORTS + source)
    original = compute_digest(function)
    function()
    assert compare_digest(original, function) is Comparison.UNCHANGED
    assert compute_digest(load_function(IMPORTS + source)) == original


def test_redefining_a_cache_or_a_counter_is_an_edit():
    cell = "memo = {0: 1}\ncalls = 0\ndef function():\n global calls\n calls += 1\n memo[calls] = 1"
    function = execute_as_notebook(cell)
    namespace = function.__globals__
    original = compute_digest(function)
    namespace["memo"] = {0: 2}
    assert compute_digest(function) != original
    exec(cell.replace("calls = 0", "calls = 5"), namespace)
    assert compute_digest(namespace["function"]) != original
    exec(cell, namespace)
    assert compute_digest(namespace["function"]) == original


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "ROWS = [(row for row in 'ab')]\ndef function(): ROWS.append(1)",
            r"source_0.py, line 2: `ROWS` in `function` holds an object of type `generator`.* Create it",
        ),
        (
            "import importlib\ndef function(name): return importlib.import_module(name)",
            r"line 2: `function` loads a module with `importlib.import_module`.* Use an import statement",
        ),
    ],
)
def test_undigestible_value_never_counts_as_unchanged(source, message, load_function):
    function = load_function(source)
    with pytest.raises(UndigestibleError, match=message):
        compare_digest(compute_digest(function), function)
    with pytest.raises(UndigestibleError, match="No digest was stored"):
        compare_digest(compute_digest(function), len)


def test_library_code_counts_by_public_name():
    library_values = [dncm.NTM, dncm.hint_loss, np.sum, np.ma.sum, find_task("ntm/copy").generate]
    expected = ["dncm.NTM", "dncm.hint_loss", "numpy.sum", "numpy.ma.sum", "ntm/copy generate"]
    assert list(map(find_public_name, library_values)) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (dncm.NTM.Settings, "dncm.machines.ntm.machine.NTMSettings"),
        (dncm.NRAM.Settings, "dncm.machines.nram.machine.NRAMSettings"),
        (dncm.NPI.Settings, "dncm.machines.npi.machine.NPISettings"),
        (dncm.LSTM.Settings, "dncm.machines.baselines.lstm.LSTMSettings"),
        (EXPERIMENTS["fig1"].measure, "dncm.papers.mirman_ntm.heads"),
        (EXPERIMENTS["fig8a"].measure, "dncm.papers.mirman_nram.with_known_values"),
        (EXPERIMENTS["npi-table"].measure, "dncm.papers.reed.table_scores"),
        (EXPERIMENTS["chomsky"].measure, "dncm.papers.deletang.soft_score"),
    ],
)
def test_unexported_library_object_keeps_its_stored_name(value, expected):
    """After moving or renaming one, list it in `_STORED_NAMES`, or stored runs are refused as edited."""
    assert find_public_name(value) == expected


@pytest.mark.parametrize("name", [name for name in TASKS if name not in ("npi/cars", "npi/multitask")])
def test_copy_of_a_builtin_task_keeps_its_digest_when_used(name):
    task = replace(find_task(name), name="copied")
    original = compute_digest(task)
    task.read(task.draw(np.random.default_rng(0), task.sizes[-1]).problem)
    assert compare_digest(original, task) is Comparison.UNCHANGED
