from contextlib import closing

import pytest

from tests.rig.webhook import FunctionUrl


@pytest.fixture
def url(sandbox, store, monkeypatch):
    with closing(FunctionUrl(sandbox, store, monkeypatch)) as url:
        yield url
