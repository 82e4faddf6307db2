import pytest

from provisioner.runtime.clock import SystemClock
from tests.rig.project import Project


@pytest.fixture
def project(sandbox, clock, tmp_path, monkeypatch, default_image):
    if isinstance(clock, SystemClock):
        sandbox.ec2.account.stacks.takes_s = 0
    else:
        monkeypatch.setattr(SystemClock, "sleep", lambda _, seconds: clock.sleep(seconds))
    project = Project(sandbox, tmp_path)
    monkeypatch.chdir(project.root)
    return project
