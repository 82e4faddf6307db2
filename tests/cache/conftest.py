import pytest

from tests.rig.steps import BriskClock


@pytest.fixture
def clock():
    return BriskClock()
