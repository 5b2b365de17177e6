"""Keeps the tests away from the user's database and caches, and says when they may skip."""

import gc
import os
from contextlib import nullcontext

import pytest

import tilecl as tl
from tests.needs import skip_if_type_refused
from tests.ops.devices import both_styles


def pytest_configure():
    """At Python's own threshold, the collector keeps walking the compiler's live graphs."""
    gc.set_threshold(50_000)


def pytest_addoption(parser):
    parser.addoption("--gpu-code", action="store_true", help="give the device a GPU's code")


@pytest.fixture(scope="session", autouse=True)
def shared_database(tmp_path_factory, pytestconfig):
    """The environment of every test, and the database of fixtures that outlive one test."""
    folder = tmp_path_factory.mktemp("tilecl")
    database = str(folder / "results.db")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILECL_DB", database)
        patch.setenv("TILECL_PACKAGED_DB", "0")
        patch.setenv("TILECL_CACHE", str(folder / "cache"))
        patch.delenv("TILECL_DEBUG", raising=False)
        if "POCL_CACHE_DIR" not in os.environ:
            # Kept between runs, since building kernels is most of the suite's time.
            patch.setenv("POCL_CACHE_DIR", str(pytestconfig.rootpath / ".pytest_cache" / "pocl"))
        yield database


@pytest.fixture(autouse=True)
def own_database(shared_database, tmp_path_factory, monkeypatch):
    """Each test starts with no database, unless a wider fixture has chosen one."""
    if os.environ.get("TILECL_DB") == shared_database:
        monkeypatch.setenv("TILECL_DB", str(tmp_path_factory.mktemp("db") / "results.db"))
    tl.reload()


@pytest.fixture(scope="session", autouse=True)
def style(shared_database, pytestconfig):
    with tl.use(both_styles()[1]) if pytestconfig.option.gpu_code else nullcontext():
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except tl.Error as error:
        skip_if_type_refused(error)
        raise


def pytest_collection_finish():
    """The imported libraries hold millions of objects, which no later collection need walk."""
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def frozen_survivors():
    """What each file leaves in the caches would make a full collection take seconds."""
    yield
    gc.collect()
    gc.freeze()


def fail_if_skipped(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("TILECL_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"TILECL_NO_SKIPS is set, but this would be skipped: {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))
