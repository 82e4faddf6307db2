"""A node whose GPU fails the gate, beside an idle one that Slurm would not choose by itself."""

import pytest

from provisioner.backends.remote.sbatch_options import excluding
from tests.rig.site import CLUSTER
from tests.rig.steps import BriskClock

PAIR = CLUSTER | {"runs-on": "gpu", "slurm-partition": "pair", "slurm-gres": "gpu:l4:1"}
# Nothing names a GPU, so this is also the gate that nobody asked for.
DEAD_ON_N1 = """PATH=~/$SLURMD_NODENAME:$PATH; export GPU_TRIES=1
install -D /dev/stdin ~/n1/nvidia-smi <<<'echo "NVIDIA L4, GPU-0, 1, 1"'"""


@pytest.fixture
def clock():
    return BriskClock()


@pytest.fixture
def listed(site, steps, tmp_path):
    site.cluster.start_slurm()
    (tmp_path / "empty").mkdir()
    steps.env["GITHUB_WORKSPACE"] = str(tmp_path / "empty")
    return PAIR | {"pre-runner-script": DEAD_ON_N1}


@pytest.mark.slow
def test_run_goes_to_the_other_node(steps, listed):
    result = steps.run("run", [listed], command='echo "ran on $SLURMD_NODENAME"')
    assert result.status == 0, result.log
    assert "CUDA does not start" in result.warnings
    assert "ran on n2" in result.log


@pytest.mark.slow
def test_so_does_start(steps, site, listed):
    assert "CUDA does not start" in steps.started(listed).warnings
    assert site.cluster.jobs("%N") == ["n2"]
    assert steps.stop(listed).status == 0


@pytest.mark.slow
def test_with_no_other_node_the_gpu_is_blamed(steps, site, listed):
    error = steps.run("run", [listed | {"slurm-partition": "a"}], command="true").error
    assert "CUDA does not start" in error
    assert "no node to use but n1" in error
    assert site.leftovers() == []


@pytest.mark.parametrize(
    ("words", "added"),
    [
        (["--exclusive"], ["--exclude=n1"]),
        (["--exclude=a[1-3]"], ["--exclude=a[1-3],n1"]),
        (["--exclude", "a", "-xb"], ["--exclude=b,n1"]),
        (["-x", "a"], ["--exclude=a,n1"]),
        (["--exclude=/etc/bad-nodes"], []),
    ],
)
def test_the_users_own_exclusions_stay(words, added):
    assert excluding(words, ["n1"]) == [*words, *added]
