import pytest

import shardwire as sw
from tests.support.models import save


@pytest.fixture
def scanned(tmp_path):
    """Saves one model and scans it."""
    return lambda message, **options: sw.scan(save(tmp_path, message), **options)
