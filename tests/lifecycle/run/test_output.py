"""The environment that a command gets, its output, and what run makes of its end."""

import re
import signal
import threading

import pytest

from provisioner.runtime.clock import SystemClock
from tests.boot.test_gate import nvidia_smi
from tests.rig.gpus import build_libcuda
from tests.rig.site import CLUSTER, HOST
from tests.rig.steps import until

pytestmark = pytest.mark.slow


def test_the_command_has_the_profile_the_scripts_exports_and_the_runs_variables(
    steps, site, workspace, place
):
    site.with_gpus(nvidia_smi("NVIDIA L4"), build_libcuda)
    with (site.home / ".profile").open("a") as profile:
        profile.write("cd /; export PATH=~/tools:/usr/bin:/bin LD_LIBRARY_PATH=~/tools GPU_TRIES=1")
    result = steps.run(
        "run",
        [place | {"gpu": "L4", "pre-runner-script": "module load cuda; touch here"}],
        command="""ls here; [[ $GITHUB_WORKSPACE == $PWD && $PATH == ~/modules/cuda:* ]]
            echo "$LOADED_MODULE ${LC_ALL-unset} $CI $GITHUB_SHA ${GITHUB_TOKEN-none}" """,
        env={"CI": "true", "GITHUB_SHA": "c0ffee", "GITHUB_TOKEN": "a-token-of-the-job"},
    )
    assert result.status == 0, result.log
    assert "here\ncuda unset true c0ffee none\n" in result.log
    assert result.log.count("Welcome to the cluster") == 1


def test_a_path_of_the_users_own_does_not_break_our_part(steps, workspace):
    result = steps.run(
        "run", [HOST], command="echo builtin", env_="PATH=/usr/local/cuda/bin\nIFS=e"
    )
    assert result.status == 0, result.log
    assert "'env' replaces the whole PATH" in result.warnings
    assert (
        "sets UID, which is reserved"
        in steps.run("run", [HOST], command="true", env_="UID=1").error
    )


def test_groups_and_annotations_pass_and_no_other_command_does(steps, workspace):
    passing = ["::group::Build", "  ::error file=a.cu,line=3::bad", "::endgroup::", "::group::Open"]
    stopped = [
        "::add-mask::x",
        "::stop-commands::x",
        "::set-output name=a::b",
        "::errors::x",
        "##[debug]x",
    ]
    printed = "\n".join(
        [*passing, *stopped, "*** JOB 1 ON n1 CANCELLED AT 1 DUE TO TIME LIMIT ***"]
    )
    result = steps.run("run", [HOST], command=f"echo '{printed}'; exit 3")
    assert "\n".join(passing) in result.log
    assert not [command for command in stopped if command in result.log]
    assert result.log.rindex("::endgroup::") > result.log.index("TIME LIMIT")
    assert (result.status, result.error) == (3, "The command exited with status 3.")


def test_a_cancel_with_much_unread_still_collects_and_shows_the_end(steps, site, evidence):
    reached, release = threading.Event(), threading.Event()

    def hold(call, proceed):
        reached.set()
        release.wait(60)

    site.tap.fault("follow", hold)
    command = """touch result; head -c 30M < <(yes 'one line')
        echo; echo the end; touch ~/began; sleep 600"""
    process = steps.spawn("run", HOST, command=command, collect="result")
    until(lambda: reached.is_set() and (site.home / "began").exists())
    process.send_signal(signal.SIGINT)
    log = steps.finish(process).log
    release.set()
    assert "provisioner: 27 MB of the log are left out here.\none line\n" in log
    assert "\nthe end\n" in log
    assert (evidence / "result").exists()


def test_a_log_of_many_chunks_arrives_whole(steps, workspace, evidence):
    result = steps.run("run", [HOST], command="seq 3000000")
    expected = "".join(f"{number}\n" for number in range(1, 3000001))
    [kept] = evidence.glob("run-*.log")
    # These are compared first, since pytest would take minutes to show a difference.
    is_whole = [expected in result.log, expected in kept.read_text()]
    assert is_whole == [True, True]


def test_the_next_host_is_tried_after_a_failed_gate(steps, site, workspace, evidence):
    gpus = site.with_gpus(nvidia_smi("NVIDIA L4"), build_libcuda)
    only_two = f"[[ $SSH_CONNECTION != *{site.ports['two']} ]] || {gpus}; export GPU_TRIES=1"
    listed = {"ssh-host": "one, two", "gpu": "L4", "pre-runner-script": only_two}
    result = steps.run("run", [listed], command="touch out", collect="out")
    assert result.status == 0, result.log
    assert re.fullmatch(
        r"The command was not run on one:.*found no GPU.* on two:.*", result.warnings
    )
    assert site.leftovers() == []


def test_a_preempted_job_is_said_to_be_so(steps, site, workspace):
    site.cluster.start_slurm()
    # The cluster remembers the loss, and another test's stop of the usual run would report it.
    steps.env["GITHUB_RUN_ID"] = "124"
    listed = CLUSTER | {"slurm-partition": "scavenge", "slurm-gres": "gpu:4"}
    process = steps.spawn("run", listed, command="touch ~/began; sleep 600")
    until((site.home / "began").exists)
    site.cluster.slurm("sbatch", "--gres=gpu:4", "-o", "/dev/null", "--wrap=true")
    result = steps.finish(process)
    assert result.status == 1
    assert "Slurm preempted login:" in result.error


@pytest.mark.parametrize("clock", [SystemClock()])
def test_following_a_job_and_collecting_need_no_controller(steps, site, evidence):
    site.cluster.start_slurm()
    # Each use of Slurm's tools is noted, and they fail from when the command has begun.
    (site.home / "bin").mkdir()
    for name in ("squeue", "scontrol", "sinfo", "scancel"):
        shim = f'echo {name} >>~/calls; [[ ! -e ~/down ]] && exec /usr/bin/{name} "$@"'
        (site.home / "bin" / name).write_text(f"#!/bin/bash\n{shim}")
        (site.home / "bin" / name).chmod(0o755)
    (site.home / ".bashrc").write_text("PATH=~/bin:$PATH")
    command = "echo began >>~/calls; touch ~/down out; sleep 3"
    result = steps.run("run", [CLUSTER], command=command, collect="out")
    assert result.status == 0, result.log
    assert (evidence / "out").exists()
    before, _, after = (site.home / "calls").read_text().partition("began\n")
    assert "squeue" in before
    assert set(after.split()) == {"scancel"}
