"""What our scripts cost on the machine."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import Figure, run_in_the_test_rig
from provisioner.boot.report_program import report_program

SAMPLING_S = 120
# The real tool computes for some tens of milliseconds, and for longer with many GPUs.
NVIDIA_SMI = f"""#!{sys.executable} -IS
import time
while time.process_time() < 0.04: pass
print("GPU-0, 50, 9000, 81559")
"""


def boot() -> Iterator[Figure]:
    took_s = float(run_in_the_test_rig("timed_boot"))
    yield Figure("four steps of up to 10 s: seconds until the runner starts", took_s, 12, 10)


def gpu_report() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "report.py").write_text(report_program())
        (folder / "nvidia-smi").write_text(NVIDIA_SMI)
        (folder / "nvidia-smi").chmod(0o755)
        yield _sampler(folder)
        yield _hook(folder)


def _sampler(folder: Path) -> Figure:
    job = subprocess.Popen(["sleep", str(SAMPLING_S)])
    command = [sys.executable, "-IS", str(folder / "report.py"), "sample", str(job.pid)]
    began_at, before = time.time(), os.times()
    with subprocess.Popen(command, env={"PATH": str(folder)}):
        job.wait()
    after = os.times()
    cpu_s = sum(after[2:4]) - sum(before[2:4])
    share = 100 * cpu_s / (time.time() - began_at)
    taken = len((folder / "samples").read_text().splitlines())
    return Figure("sampler and its tool, percent of a core", share, 1, detail=f"{taken} samples")


def _hook(folder: Path) -> Figure:
    """The job lasted a day, and had a hundred steps and a log of 8 MB."""
    times = range(int(time.time()) - 86400, int(time.time()), 2)
    (folder / "samples").write_text("".join(f"{at} 2 8 {at % 9} {at % 9} 9 80\n" for at in times))
    with (folder / "Worker_1.log").open("w") as log:
        for at in times[::432]:
            head = time.strftime("[%Y-%m-%d %H:%M:%SZ INFO StepsRunner]", time.gmtime(at))
            log.write(f"{head} Step result:\n{head} Processing step: DisplayName='{at}'\n")
            log.write(f"{head} Something else that the runner has to say.\n" * 1000)
    command = [sys.executable, "-IS", str(folder / "report.py"), "job", str(folder)]
    began_at = time.time()
    subprocess.run(command, env={"GITHUB_STEP_SUMMARY": str(folder / "summary")}, check=True)
    return Figure("report of a job of 24 hours, seconds", time.time() - began_at, 2)
