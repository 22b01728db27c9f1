"""Runs the examples of the docs and the docstrings, and checks both against the code."""

import doctest
import html
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import griffe
import numpy as np
import pytest
from helpers import make_spec

import dncm
from dncm.cli.main import main
from dncm.registry import MACHINES, TASKS, describe_tasks, find_machine, find_task
from dncm.runs.request import Request
from dncm.training.selection import create_spec

ROOT = Path(__file__).parent.parent
SITE_PAGES = sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md"))
PAGES = ["README.md", "CONTRIBUTING.md", *SITE_PAGES]


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


def read_all_pages():
    return "\n".join(map(read_page, PAGES))


def list_examples(page):
    """Return (file name or "", language, code) for each runnable code block of `page`."""
    pattern = r"(?:Save (?:it|this) as `(\S+)`:\n\n)?^```(python|py|sh|json)\n(.*?)^```"
    return re.findall(pattern, read_page(page), re.DOTALL | re.MULTILINE)


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.fixture(scope="module")
def public_api():
    """By name, each public object and its public methods, as the API reference reads them."""
    package = griffe.load("dncm", search_paths=[ROOT / "src"], allow_inspection=False)
    objects = {name: package[name].final_target for name in dncm.__all__}
    methods = {
        f"{owner_name}.{name}": member
        for owner_name, owner in objects.items()
        if owner.is_class
        for name, member in owner.members.items()
        if not member.is_alias
        and (member.is_function or "property" in member.labels)
        and (name == "__call__" or not name.startswith("_"))
    }
    return objects | methods


@pytest.mark.parametrize("page", [page for page in PAGES if list_examples(page)])
def test_page_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for file_name, language, code in list_examples(page):
        if file_name:
            (tmp_path / file_name).write_text(code, encoding="utf-8")
        elif language == "py":  # an excerpt of a program that an earlier example wrote
            assert any(code in path.read_text() for path in tmp_path.glob("*.py"))
        elif language == "python":
            script = tmp_path / "example.py"  # a proof reads the teacher's source file
            script.write_text(code, encoding="utf-8")
            runpy.run_path(str(script))
        else:
            for line in code.splitlines():
                command, _, expected_prefix = line.partition("# prints: ")
                assert run_command(command, capsys).startswith(expected_prefix), line


def run_command(command, capsys):
    """Run a `dncm` or `python` command, assert that it succeeds, and return its standard output."""
    program, *arguments = shlex.split(command)
    if program == "python":
        return subprocess.check_output([sys.executable, *arguments], text=True)
    capsys.readouterr()
    assert main(arguments) == 0, command
    return capsys.readouterr().out


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_markdown_links_resolve(page):
    """The site's build checks its own links. This covers the pages when they are read as plain Markdown."""

    def is_valid(target, anchor):
        path = (ROOT / page).parent / target if target else ROOT / page
        return path.exists() and (not anchor or anchor in list_anchors(path))

    links = re.findall(r"(?:\]\(|src=\")(?!https)([^)#\"]*)#?([^)\"]*)", read_page(page))
    assert [link for link in links if not is_valid(*link)] == []


def test_navigation_lists_every_page():
    listed_pages = re.findall(r"(\S+\.md)$", read_page("mkdocs.yml"), re.MULTILINE)
    assert sorted(f"docs/{page}" for page in listed_pages) == SITE_PAGES


@pytest.mark.parametrize("name", MACHINES)
def test_machine_hint_kinds_and_settings_are_documented(name, capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    help_words = set(re.findall(r"[\w+-]+", capsys.readouterr().out))
    machine = find_machine(name, None)
    tasks = [task for task in TASKS if find_task(task).teachers_of(machine)]
    hint_kinds = []
    if tasks:
        hint_kinds = [
            *eqx.filter_eval_shape(make_spec(tasks[0], machine=name).initialize_machine).hint_kinds()
        ]
    missing = [word for word in (name, *hint_kinds) if word not in help_words]
    assert missing == [], "Add these to the help of `dncm train`."
    manual = read_all_pages()
    missing = [
        word
        for word in (name, *hint_kinds, *machine.Settings.model_fields)
        if not re.search(rf"[` ]{re.escape(word)}[`=]", manual)
    ]
    assert missing == [], "Explain these in docs/, each in backticks."


def test_settings_page_lists_every_default():
    page = read_page("docs/reference/settings.md")
    columns = [
        ("ntm/copy", {}),
        ("ntm/copy", {"hints": "address"}),
        ("nram/list-search", {}),
        ("npi/add", {}),
    ]
    for column, (task, options) in enumerate(columns):
        for name, value in create_spec(Request.from_options(task, options)).to_config().settings.items():
            cells = re.search(rf"^\| `{name}` \| (.*)", page, re.MULTILINE)[1].split("|")
            documented = cells[column].strip("` ")
            assert (
                documented.startswith("the ")
                or (column in (0, 3) and not documented)
                or documented == str(value).lower().removesuffix(".0")
            ), name


@pytest.mark.parametrize("name", TASKS)
def test_task_example_matches_specification(name):
    manual = html.unescape(re.sub(r"</?code>", "`", read_all_pages()))  # a table cell escapes `|` as HTML
    row = re.search(rf"^\| `{name}` .*`(.*?)` → `(.*?)`", manual, re.MULTILINE)
    assert row, f"A table in docs/ needs the row: | `{name}` | ... | `a problem` → `its answer` |"
    task = find_task(name).members()[0]
    assert task.notation.spell(task.solve(list(task.read(row[1]))).answer) == row[2]


def test_custom_machine_example_is_short_and_uses_public_names():
    examples = list_examples("docs/how-to/custom-machine.md")
    (code,) = (code for file_name, _, code in examples if file_name == "stack.py")
    assert len(code.splitlines()) < 80
    assert "from dncm" not in code
    assert set(re.findall(r"dncm\.(\w+)", code)) <= set(dncm.__all__)


def test_api_reference_lists_every_public_name():
    assert sorted(re.findall(r"^::: dncm\.(\w+)$", read_all_pages(), re.MULTILINE)) == sorted(dncm.__all__)
    assert sorted(re.findall(r"`(\w+)`", read_page("docs/reference/api/index.md").partition("|---|")[2])) == (
        sorted(dncm.__all__)
    )


def test_cited_members_of_public_classes_exist():
    citations = set(re.findall(r"`(?:dncm\.)?([A-Z]\w+)\.([a-z_]+)[`(]", read_all_pages()))
    classes = {name: getattr(dncm, name) for name, _ in citations if name in dncm.__all__}
    fields = {name: getattr(cls, "__dataclass_fields__", ()) for name, cls in classes.items()}
    missing = [
        (name, member)
        for name, member in citations
        if name in classes and not (hasattr(classes[name], member) or member in fields[name])
    ]
    assert len(citations) > 5
    assert missing == []


def is_documented_by_base(qualified_name):
    """Return whether a base class or a machine's protocol documents the method `qualified_name`."""
    owner_name, _, method_name = qualified_name.partition(".")
    bases = getattr(dncm, owner_name).__mro__[1:] if method_name else ()
    return dncm.Machine in bases or any(method_name in vars(base) for base in bases)


def test_public_names_and_parameters_have_docstrings(public_api):
    undocumented = []
    for name, definition in public_api.items():
        if not definition.docstring:
            if not is_documented_by_base(name):
                undocumented.append(name)
        elif definition.is_function:
            undocumented += [
                f"{name}({parameter.name})"
                for parameter in definition.parameters
                if parameter.name not in ("self", "cls")
                and not re.search(rf"`{parameter.name}`|\b{parameter.name}:", definition.docstring.value)
            ]
    assert undocumented == []


def test_docstring_examples_run(public_api, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    parser = doctest.DocTestParser()
    for name, definition in public_api.items():
        if definition.docstring:
            namespace = {"dncm": dncm, "np": np}
            runner.run(parser.get_doctest(definition.docstring.value, namespace, name, None, None))
    assert runner.failures == 0 < runner.tries


def test_task_catalogue_is_current():
    assert dncm.list_tasks().to_dict("records") == describe_tasks(), "Run `make reference`."
