"""One command in a pod, with its files sent and fetched by tar."""

import io
import signal
import subprocess
import tarfile

import pytest

from provisioner.backends.kubernetes.exec_transport import unpack
from provisioner.runtime.threads import spawn
from provisioner.sandbox.service import lose_request
from tests.rig.steps import until


@pytest.fixture
def workspace(tmp_path, steps, pods):
    pods.add_node()
    pods.entry |= {"gpu": "H100"}
    (folder := tmp_path / "work space").mkdir()
    (folder / "a b.cu").write_text("kernel")
    steps.env["GITHUB_WORKSPACE"] = str(folder)
    steps.inputs |= {"gh-personal-access-token": "", "evidence-dir": str(tmp_path / "evidence")}
    return folder


def begun(pods):
    until(lambda: any((c.folder / "provisioner/began").exists() for c in pods.running))
    return pods.running[0]


@pytest.mark.slow
@pytest.mark.parametrize("level", ["baseline", "restricted"])
def test_files_go_in_and_come_out_and_the_status_is_the_commands(
    steps, pods, workspace, tmp_path, level
):
    pods.enforce(level)
    subprocess.run(["git", "init", "-q", workspace], check=True)
    with (workspace / ".git/config").open("a") as config:
        config.write(
            '[http "https://github.com/"]\n\textraheader = AUTHORIZATION: basic c2VjcmV0\n'
        )
    (workspace / "gha-creds-1.json").write_text("{}")
    command = (
        'mkdir -p out/deep; cp "a b.cu" out/deep/; ln -s /etc/passwd out/link; ls -A\n'
        "cat .git/config\n"
        'echo "token $HF"; exit 3'
    )
    pods.tap.fault("follow", lose_request)
    result = steps.run(
        "run", [pods.entry], command=command, collect="out", env_="HF=hf-very-secret"
    )
    assert result.status == 3, result.log
    assert "token ***" in result.log
    assert "repositoryformatversion" in result.log
    assert "extraheader" not in result.log
    assert "gha-creds" not in result.log
    assert (tmp_path / "evidence/out/deep/a b.cu").read_text() == "kernel"
    assert not (tmp_path / "evidence/out/link").is_symlink()
    kept = [(c.folder / "log").read_text() for c in pods.nodes[0].containers.values()]
    assert "very-secret" not in str([kept, pods.plane.audited(pods.name)])
    assert pods.leftovers() == []


@pytest.mark.slow
def test_stop_fetches_the_log_and_the_files_of_a_run_that_was_killed(
    steps, pods, workspace, tmp_path
):
    command = "echo so far; echo 1 >result; touch /provisioner/began; sleep 600"
    process = steps.spawn("run", pods.entry, command=command, collect="result")
    begun(pods)
    process.kill()
    assert steps.stop(pods.entry).status == 0
    assert (tmp_path / "evidence/result").read_text() == "1\n"
    [log] = (tmp_path / "evidence").glob("stop-*.log")
    assert "so far" in log.read_text()
    assert pods.leftovers() == []


@pytest.mark.slow
def test_a_pod_that_nobody_reads_from_ends_after_its_command(steps, pods, workspace):
    process = steps.spawn("run", pods.entry, command="touch /provisioner/began; sleep 2")
    state = begun(pods).folder / "provisioner/lease/state"
    process.kill()
    until((state / "over").exists)
    assert len(pods.running) == 1
    subprocess.run(["touch", "-d", "6 minutes ago", state / "called"], check=True)
    until(lambda: not pods.running)
    assert steps.stop(pods.entry).status == 0
    assert pods.leftovers() == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("event", "said"),
    [
        ("eviction", "The cluster took"),
        ("memory", "ran out of memory"),
        ("deadline", "outran 'max-lifetime'"),
    ],
)
def test_a_command_that_is_cut_short_is_told_why(steps, pods, workspace, event, said):
    listed = pods.entry | {
        "k8s-pod": {"containers": [{"resources": {"limits": {"memory": "4Gi"}}}]}
    }
    listed |= {"max-lifetime": "5s"} if event == "deadline" else {}
    running = spawn(
        lambda: steps.run("run", [listed], command="touch /provisioner/began; sleep 600")
    )
    if event == "eviction":
        pods.evict(begun(pods).name)
    elif event == "memory":
        begun(pods).signal(signal.SIGKILL, "OOMKilled")
    error = running.result(60).error
    assert said in error
    assert ("OOMKilled at its limit of 4Gi" in error) == (event == "memory")
    assert pods.leftovers() == []


def test_nothing_is_unpacked_outside_the_folder_and_no_earlier_file_is_lost(tmp_path):
    (to := tmp_path / "to").mkdir()
    (to / "kept").write_text("earlier")
    (to / "old-link").symlink_to(tmp_path)
    links = {"up": "..", "a/b": "..", "chain": "a/b/..", "root": "/", "good": "kept"}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, target in links.items():
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            tar.addfile(member)
        for name in ("kept", "../out", f"{tmp_path}/absolute", "up/through", "old-link/through"):
            tar.addfile(tarfile.TarInfo(name), io.BytesIO())
    packed.seek(0)
    with tarfile.open(fileobj=packed) as tar:
        unpack(tar, to)
    assert [path.name for path in tmp_path.iterdir()] == ["to"]
    assert [path.read_text() for path in to.glob("kept.earlier-*")] == ["earlier"]
    assert [name for name in links if (to / name).is_symlink()] == ["a/b", "good"]
