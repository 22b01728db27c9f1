"""The rules of docs/explanation/architecture.md. Those about imports are contracts in pyproject.toml."""

import ast
import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dncm

ROOT = Path(__file__).parents[1]
SOURCE = Path(dncm.__file__).parent
SHARED_PACKAGES = ["core", "datasets/batches", "kernels", "models", "training", "visualization"]


def read_sources(package):
    return {path: path.read_text(encoding="utf-8") for path in (SOURCE / package).rglob("*.py")}


def test_import_contracts_hold():
    command = [shutil.which("lint-imports", path=Path(sys.executable).parent), "--no-cache"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("package", SHARED_PACKAGES)
def test_shared_package_names_no_machine(package):
    pattern = r"(?i)\b(?:ntm|nram|npi)\b(?!/)"  # the name of a task in an example is allowed
    assert [path for path, source in read_sources(package).items() if re.search(pattern, source)] == []


def test_only_training_compares_the_method():
    def reads_method(node):
        return any(isinstance(part, ast.Attribute) and part.attr == "method" for part in ast.walk(node))

    def names_method(node):
        return any(getattr(part, "value", None) in ("gradient", "imitation") for part in ast.walk(node))

    paths = [
        path
        for path, source in read_sources("").items()
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Compare | ast.Match) and reads_method(node) and names_method(node)
    ]
    assert [path for path in paths if not path.is_relative_to(SOURCE / "training")] == []


def test_tasks_import_only_public_names():
    nodes = [node for source in read_sources("tasks").values() for node in ast.walk(ast.parse(source))]
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    names = {f"{node.module}.{alias.name}" for node in imports for alias in node.names}
    public_names = {f"dncm.{name}" for name in dncm.__all__}
    assert {name for name in names if name.startswith("dncm.")} <= public_names


def test_copy_of_builtin_task_is_user_defined(command, tmp_path):
    shutil.copytree(SOURCE / "tasks/nram", tmp_path / "mine")
    assert command("train mine/swap.py:task --steps 300 --out run")[0] == 0
    assert command("verify run --task mine/swap.py:task")[1].startswith("proved")
    assert "your own task" in command("verify run")[2]


def test_machine_base_class_has_few_methods():
    members = inspect.getmembers_static(
        dncm.Machine, lambda member: callable(member) or hasattr(member, "__get__")
    )
    assert 3 <= len([name for name, _ in members if name[0].islower()]) <= 12


@pytest.mark.parametrize("page", ["architecture.md", "papers.md"])
def test_docs_cite_existing_definitions(page):
    text = (next(ROOT.glob(f"docs/**/{page}"))).read_text(encoding="utf-8")
    citations = re.findall(r"`(\S+\.py)`: `([\w.]+)`", text)
    assert len(citations) >= 12
    for file, name in citations:
        source = (SOURCE / file).read_text(encoding="utf-8")
        assert re.search(rf"(def|class) {name.split('.')[-1]}\b", source), name


def test_loading_public_names_changes_no_global_state():
    program = """
import os, jax, dncm
before = dict(os.environ), dict(jax.config.values)
[getattr(dncm, name) for name in dncm.__all__]
assert (dict(os.environ), {key: jax.config.values[key] for key in before[1]}) == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)
