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
