import re

import pytest

import shardwire as sw
from tests.support.models import save


@pytest.fixture
def scanned(tmp_path):
    """Saves one model and scans it."""
    return lambda message, **options: sw.scan(save(tmp_path, message), **options)


@pytest.fixture
def in_empty_folder(tmp_path_factory, monkeypatch):
    """Its name is neutral, so that no word in an error's path can pass for the cause."""
    monkeypatch.chdir(tmp_path_factory.mktemp("t"))


def pytest_addoption(parser):
    parser.addoption("--may-skip", metavar="PATTERN", help="Fail a test that skips for a reason that does not match.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _failed_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _failed_if_skipped((yield), collector.config)


def _failed_if_skipped(report, config):
    allowed = config.getoption("--may-skip")
    if report.skipped and allowed is not None and not re.search(allowed, report.longrepr[2]):
        report.outcome, report.longrepr = "failed", f"This run must not skip it. {report.longrepr[2]}"
    return report
