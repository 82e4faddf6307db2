import pytest

from tests.rig.site import CLUSTER, HOST
from tests.rig.steps import BriskClock

NO_TOKENS = {"gh-personal-access-token": "", "workflow-token": ""}


@pytest.fixture
def clock():
    return BriskClock()


@pytest.fixture
def workspace(tmp_path, steps, site):
    folder = tmp_path / "work space"
    (folder / "src").mkdir(parents=True)
    for name in ("src/a b.cu", "src/b.h", "README"):
        (folder / name).write_text(name)
    steps.env["GITHUB_WORKSPACE"] = str(folder)
    steps.inputs |= NO_TOKENS | {"evidence-dir": str(tmp_path / "evidence")}
    return folder


@pytest.fixture
def evidence(workspace, tmp_path):
    return tmp_path / "evidence"


@pytest.fixture(params=["host", "slurm"])
def place(request, site):
    if request.param == "slurm":
        site.cluster.start_slurm()
    return HOST if request.param == "host" else CLUSTER
