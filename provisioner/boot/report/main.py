"""Usage: report.py sample PARENT_PID | job DIAG_FOLDER | command"""

import os
import signal
import sys
import time
from pathlib import Path

from provisioner.boot.report.job_steps import read_steps
from provisioner.boot.report.samples import Samples, take_samples
from provisioner.boot.report.text import chart, finding, markdown


def main(mode: str, argument: str = "") -> None:
    path = Path(__file__).with_name("samples")
    if mode == "sample":
        take_samples(path, argument)
        return
    # The job waits for this, so a report that is slow is given up.
    signal.setitimer(signal.ITIMER_REAL, 1.5)
    samples = Samples(path.read_text(), time.time())
    if mode == "job":
        text = markdown(samples, read_steps(Path(argument), samples.began_at))
        with Path(os.environ["GITHUB_STEP_SUMMARY"]).open("ab") as summary:
            summary.write(text.encode())
    else:
        lines = [*chart(samples), finding(samples, [])]
        os.write(
            1, "".join(f"\nprovisioner: gpu report: {line}" for line in lines).encode() + b"\n"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
