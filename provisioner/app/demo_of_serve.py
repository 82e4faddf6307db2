"""The demo's last scene, in which serve runs a matrix that is larger than the quota."""

import json
from collections.abc import Callable

from provisioner.app.evidence.record import Record, describe_jobs
from provisioner.app.prepare import Process
from provisioner.app.serving import Serving
from provisioner.errors import ProvisionerError
from provisioner.runtime.clock import format_duration
from provisioner.runtime.log import Log
from provisioner.runtime.text.fields import Fields
from provisioner.sandbox import Boot, FakeClock, JobSpec, Sandbox
from provisioner.sandbox.service import Answer, Call

_IMAGE = "ami-01cb0573cb039ab24"
_ENTRY = {"runs-on": "l4", "aws-ami": _IMAGE, "aws-type": "g6.xlarge", "aws-spot": "only"}
_SPOT_QUOTA, _VCPUS_OF_TWO = "L-3819A6DF", 8


def serve_a_matrix(log: Log) -> list[Record]:
    runs_on_list = json.dumps([_ENTRY])
    log.info(
        "\n3. Serve five jobs with 'runs-on: l4' on a quota of two machines, one of which is taken "
        f"back.\nThe waits are skipped.\nruns-on-list: {runs_on_list}"
    )
    with Sandbox(FakeClock()) as sandbox:
        sandbox.ec2.add_image(_IMAGE)
        sandbox.ec2.account.quotas[_SPOT_QUOTA] = _VCPUS_OF_TWO
        sandbox.machines.default = Boot(online_after_s=30)
        shards = [JobSpec(name=f"shard {n}", runs_on=["l4"], takes_s=30) for n in range(1, 6)]
        run_id = sandbox.github.queue.submit(*shards)
        _take_back_the_machine_of(sandbox, run_id, shards[1].name)

        given = {"runs-on-list": runs_on_list, "workflows": "CI", **sandbox.secrets}
        environ = sandbox.environ | {"GITHUB_RUN_ID": ""}
        process = Process(environ=environ, log=log, clock=sandbox.clock)
        Serving(Fields("Input", given), process).run()

        jobs = describe_jobs(process.journal, sandbox.clock.now())
        for job in jobs:
            waited = format_duration(job["queued-seconds"])
            log.info(f"  {job['name']}: {job['result']} on {job['machine']}, queued for {waited}")
        run = sandbox.github.runs[run_id]
        log.info(f"In the simulation: attempt {run.attempt} of the run ended in {run.conclusion}.")
        if sandbox.ec2.running or sandbox.github.runners:
            raise ProvisionerError("The demo left something behind, which is a bug.")
        return jobs


def _take_back_the_machine_of(sandbox: Sandbox, run_id: int, name: str) -> None:
    job = sandbox.github.queue.job(run_id, name)

    def give_notice(call: Call, proceed: Callable[[], Answer]) -> Answer:
        answer = proceed()
        with sandbox.github.lock:
            sandbox.machines.give_notice(job.runner_name or "")
        return answer

    sandbox.github.fault("jobs", give_notice, when=lambda call: job.status == "in_progress")
