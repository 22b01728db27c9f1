import gc
import os
import shlex
import shutil
from functools import cache

import jax
import pytest
from hypothesis import settings
from shape_checks import ShapeChecker, iterate_functions

import dncm
from dncm.cli.main import main
from dncm.runtime.cache import cache_folder
from dncm.runtime.compiled_programs import release_compiled_programs

# Most of the suite's time is compilation, which this flag shortens. XLA reads it at its first use.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests' own workers fill the cores
gc.set_threshold(100_000, 20, 100)  # tracing makes many objects, and a full collection visits them all
jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

_PAGE_FIXTURES = {"npi.md": "npi_runs", "nram.md": "train_nram_model"}  # these pages train the same models


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep the tests that share trained models, or else a file's compilations, in one worker."""
    for item in items:
        shared = [name for name in ("train_nram_model", "npi_runs") if name in item.fixturenames]
        shared += [name for page, name in _PAGE_FIXTURES.items() if page in item.name]
        item.add_marker(pytest.mark.xdist_group(shared[0] if shared else item.path.stem))


@pytest.fixture(scope="session", autouse=True)
def _isolate_cache(tmp_path_factory):
    """The workers of one run share it, so that each kernel and each of JAX's programs is compiled once."""
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared
    os.environ.setdefault("DNCM_CACHE", str(shared / "cache"))
    jax.config.update("jax_compilation_cache_dir", str(cache_folder("xla")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(scope="session")
def shape_checker():
    checker = ShapeChecker()
    for function in iterate_functions():
        checker.watch_function(function)
    return checker


@pytest.fixture(autouse=True)
def _check_shapes(shape_checker):
    yield
    if violations := dict.fromkeys(shape_checker.pop_violations()):
        pytest.fail("\n".join(violations))


@pytest.fixture(scope="module", autouse=True)
def _bound_compiled_programs():
    """Many tests compile programs without training or running a model."""
    release_compiled_programs()


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Return a function that runs a command line in an empty directory: status, output, errors."""
    monkeypatch.chdir(tmp_path)
    return lambda line: (main(shlex.split(line)), *capsys.readouterr())


@pytest.fixture(scope="session")
def copy_run(tmp_path_factory):
    """The directory of a continuous NTM that is trained to copy. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("runs") / "copy"
    dncm.train("ntm/copy", hints="address", out=directory, steps=600, progress=False)
    return directory


@pytest.fixture(scope="session")
def copy_model(copy_run):
    return dncm.load(copy_run)


@pytest.fixture(scope="session")
def nram_runs(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="session")
def train_nram_model(nram_runs):
    """Return a function that trains an NRAM task for the warm-up alone, in `nram_runs`."""
    return cache(lambda name: dncm.train(name, steps=300, out=nram_runs / name, progress=False))


@pytest.fixture(scope="session")
def npi_runs(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="session")
def train_npi_model(npi_runs):
    """Return a function that trains an NPI task with its defaults, in `npi_runs`."""

    @cache
    def train_model(name):
        base = {"extend": train_model("npi/bubblesort")} if name == "npi/max" else {}
        return dncm.train(name, out=npi_runs / name, progress=False, **base)

    return train_model


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (
        program := shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    ):
        pytest.skip("no Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_html_file(browser):
    """Return a function that opens a file. A script error, a dialog or any other request fails."""
    page, violations, files = browser.new_page(offline=True), [], []
    page.on("pageerror", violations.append)
    page.on("dialog", lambda dialog: (violations.append(dialog), dialog.dismiss()))
    page.on(
        "request", lambda request: request.url.startswith(("data:", *files)) or violations.append(request)
    )

    def open_file(file, width=1280):
        files.append(file.resolve().as_uri())
        page.set_viewport_size({"width": width, "height": 700})
        page.goto(files[-1])
        if page.locator("#slider").count():  # such a page unpacks its run first
            page.wait_for_selector("body[aria-busy=false]", timeout=10_000)
        return page

    yield open_file
    page.close()
    assert violations == []
