"""The GPU report: what it samples, what it says, and that it cannot harm a job."""

import ast
import html
import os
import re
import subprocess
import sys
import time

import pytest

from provisioner.boot.report import gpus, samples
from provisioner.boot.report_program import report_program
from provisioner.runtime.clock import SystemClock
from provisioner.sandbox import Boot
from tests.rig import needs
from tests.rig.broker import Broker
from tests.rig.gpus import build_libcuda, scripted_nvidia_smi
from tests.rig.steps import entry
from tests.rig.vm import real_runner, runner_with


@pytest.fixture
def report(tmp_path):
    """Returns the report of a job that ends now. Each step is a name, minutes, use and GB."""

    def report(*steps, has_log=True, count=1):
        at = int(time.time()) - sum(int(minutes * 60) for _, minutes, _, _ in steps)
        rows, log = [], []

        def note(text):
            stamp = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(at))
            log.append(f"[{stamp}Z INFO StepsRunner] {text}\n")

        for name, minutes, use, used_gb in steps:
            note(f"Processing step: DisplayName='{name}'")
            for _ in range(int(minutes * 60) // 2):
                if use is not None:
                    rows.append(f"{at} 2 {count} {use} {use} {used_gb} 79.6\n")
                at += 2
            note("Step result: ")
        (tmp_path / "samples").write_text("".join(rows))
        (tmp_path / "Worker_1.log").write_text("".join(log) if has_log else "", encoding="utf-8")
        (tmp_path / "report.py").write_text(report_program())
        command = [sys.executable, "-IS", tmp_path / "report.py", "job", tmp_path]
        subprocess.run(command, env={"GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}, check=True)
        return (tmp_path / "summary").read_text(encoding="utf-8").splitlines()

    return report


JOB = [("Check out", 2, 0, 0), ("Build", 9, 0, 0.4), ("Test", 7, 95, 9.2)]


def test_it_charts_the_job_and_names_the_step_that_kept_the_gpu_waiting(report):
    lines = report(*JOB)
    assert lines[-1] == (
        "The GPU was idle for 11 of 18 minutes, 9 of them in 'Build'. "
        "Its memory peaked at 9 of 80 GB."
    )
    assert lines[-5:-2] == [
        "| Check out | 2.0 | 100% | 0.0 GB |",
        "| Build | 9.0 | 100% | 0.4 GB |",
        "| Test | 7.0 | 0% | 9.2 GB |",
    ]
    assert re.fullmatch(r"Use    ▁{36}.█{23} 0 to 100%", lines[3])
    assert re.fullmatch(r"Memory ▁{36}.▂{23} 0 to 80 GB", lines[4])


def test_without_the_runners_log_it_covers_the_whole_job(report):
    lines = report(*JOB, has_log=False, count=2)
    assert lines[-3] == "| The whole job | 18.0 | 61% | 9.2 GB |"
    assert lines[-1].startswith("All 2 GPUs were idle for 11 of 18 minutes. The fullest one's")


def test_time_without_samples_is_neither_idle_nor_busy(report):
    lines = report(("Test", 4, 90, 1.26), ("Reload the driver", 1, None, 0), ("More", 5, None, 0))
    assert lines[-3] == "| More | 5.0 | ? | ? |"
    assert lines[-1] == "The GPU was idle for 0 of 4 minutes. Its memory peaked at 1.3 of 80 GB."


def test_a_steps_name_stays_text(report):
    name = "<img src=x> | [a](http://b) `c` *d* _e_ @f $g$ \\ ünï www.h.io :smile: #1"
    lines = report((name, 4, 0, 1))
    cell = lines[-3].split(" | ")[0].removeprefix("| ")
    assert html.unescape(cell) == name
    assert not set(re.sub(r"&#\d+;", "", cell)) & set("<>|[]`*_@$\\:.#&")
    assert f"in '{cell}'." in lines[-1]


def test_the_program_is_ascii_and_in_the_syntax_of_an_old_python():
    tree = ast.parse(report_program().encode("ascii"), feature_version=(3, 6))
    names = [node.name for node in tree.body if hasattr(node, "name")]
    assert len(names) == len(set(names))
    assert "provisioner." not in report_program()


@pytest.fixture
def only_given(monkeypatch):
    def only_given(**variables):
        for name in ("CUDA", "HIP", "ROCR"):
            monkeypatch.delenv(f"{name}_VISIBLE_DEVICES", raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(f"{name.upper()}_VISIBLE_DEVICES", value)

    return only_given


@pytest.mark.parametrize(
    ("given", "uses"),
    [
        ({}, [10, 20, 30]),
        ({"cuda": "2,0"}, [30, 10]),
        ({"cuda": "GPU-1a"}, [20]),
        ({"cuda": ""}, []),
    ],
)
def test_only_the_jobs_nvidia_gpus_are_read(tmp_path, monkeypatch, only_given, given, uses):
    (tmp_path / "load").write_text("10 1024\n20 1024\n30 1024\n")
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{scripted_nvidia_smi(tmp_path / 'load')}")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    only_given(**given)
    assert gpus.read_nvidia() == [[use, 1, 81559 / 1024] for use in uses]


@pytest.mark.parametrize(
    ("given", "uses"),
    [
        ({}, [2, 9, 10]),
        ({"rocr": "1,2"}, [9, 10]),
        ({"rocr": "1,2", "cuda": "1"}, [10]),
        ({"hip": "0", "cuda": "1"}, [2]),
        ({"rocr": "GPU-00000000000000ff"}, [9]),
    ],
)
def test_only_the_jobs_amd_gpus_are_read(tmp_path, only_given, given, uses):
    def write(path, text):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{text}\n")

    nodes = "sys/class/kfd/kfd/topology/nodes"
    write(f"{nodes}/0/properties", "cpu_cores_count 96\ndrm_render_minor 0")
    for node in (1, 2, 9, 10):
        card = f"renderD{127 + node}"
        write(
            f"{nodes}/{node}/properties", f"drm_render_minor {127 + node}\nunique_id {246 + node}"
        )
        write(f"sys/class/drm/{card}/device/gpu_busy_percent", node)
        write(f"sys/class/drm/{card}/device/mem_info_vram_used", 3 << 30)
        write(f"sys/class/drm/{card}/device/mem_info_vram_total", 192 << 30)
        if node != 1:  # Slurm has given this one to another job.
            write(f"dev/dri/{card}", "")
    only_given(**given)
    assert gpus.read_amd(tmp_path) == [[use, 3, 192] for use in uses]


def test_a_costly_sample_lengthens_the_pause_and_a_failed_one_is_skipped(tmp_path, monkeypatch):
    cpu_s, costs, pauses = [0], [0.001, 0.4, None], []

    def read_gpus():
        if (cost := costs.pop(0)) is None:
            raise ValueError("[N/A]")
        cpu_s[0] += cost
        return [[50, 1, 80], [0, 7, 80]]

    def sleep(seconds):
        pauses.append(seconds)
        if not costs:
            (tmp_path / "worker").rmdir()

    (tmp_path / "worker").mkdir()
    monkeypatch.setattr(samples, "read_gpus", read_gpus)
    monkeypatch.setattr(samples.os, "times", lambda: (0, 0, cpu_s[0], 0))
    monkeypatch.setattr(samples.time, "sleep", sleep)
    samples.take_samples(tmp_path / "samples", str(tmp_path / "worker"))
    assert pauses == [2, pytest.approx(60), 2]
    rows = [line.split()[2:] for line in (tmp_path / "samples").read_text().splitlines()]
    assert rows == [["2", "25.0", "50", "7", "80"]] * 2


@pytest.fixture
def gpu(vm):
    needs.system_python()
    build_libcuda(vm.shared / "libcuda.so.1")
    vm.image = "cp /mnt/libcuda.so.1 /usr/local/lib; ldconfig -X; chmod 666 /mnt/load"
    (vm.shared / "load").write_text("0 0\n")
    vm.fake("nvidia-smi", scripted_nvidia_smi("/mnt/load"), log=False)


@pytest.mark.slow
@pytest.mark.parametrize("clock", [SystemClock()])
def test_githubs_runner_puts_the_report_into_the_jobs_summary(steps, sandbox, vm, gpu):
    sandbox.machines.default = Boot(online_after_s=None)
    sandbox.github.archives["x64"] = real_runner()
    sandbox.ec2.on_launch = lambda instance: vm.boot(instance.script)
    until_sampled = "until grep -q ' 9.0 ' /run/provisioner/work/samples; do sleep 1; done"
    job = Broker(sandbox).queue(
        "gpu",
        {"name": "Build <all>", "run": "/usr/bin/sleep 4; echo PYTHONHOME=/none >>$GITHUB_ENV"},
        {"name": "Skipped", "run": "true", "if": "failure()"},
        {"name": "Test", "run": f"echo 97 9216 >/mnt/load; {until_sampled}; /usr/bin/sleep 1"},
    )
    steps.started(entry(gpu="A10G"))
    assert vm.wait() == 0, vm.console
    assert job.conclusion == "succeeded", job.log
    assert "| Build &#60;all&#62; | 0.1 | 100% | 0.0 GB |" in job.summary
    assert re.search(r"\| Test \| 0\.\d \| \d+% \| 9.0 GB \|", job.summary)
    assert "Skipped" not in job.summary
    assert job.summary.endswith("'. Its memory peaked at 9 of 80 GB.\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    "harm", ["rm $samples", "echo nonsense >$samples", "rm $samples; mkfifo $samples"]
)
def test_a_report_that_cannot_be_made_leaves_the_job_alone(boot, vm, gpu, harm):
    job = f"""samples=/run/provisioner/work/samples; export GITHUB_STEP_SUMMARY=/mnt/summary
        until [[ -s $samples ]]; do sleep 1; done; {harm}
        bash -e "$ACTIONS_RUNNER_HOOK_JOB_COMPLETED" && echo 'the hook passed' >>/mnt/events"""
    boot(runner_with(job), gpu="A10G")
    assert vm.wait() == 0, vm.console
    assert "the hook passed" in vm.events
    assert "Traceback" not in vm.console
