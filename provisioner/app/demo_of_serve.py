"""The demo's scenes of serve: a matrix that is larger than the quota, and a shared machine."""

import json
from collections.abc import Callable

from provisioner.app.evidence.record import Record, make_record
from provisioner.app.evidence.summary import gpu_time_lines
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
_EIGHT_CARDS: dict[str, object] = {
    "runs-on": "a100",
    "gpu": "A100",
    "aws-ami": _IMAGE,
    "aws-type": "p4d.24xlarge",
}
_SHARDS = 8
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

        jobs: list[Record] = _serve(sandbox, log, {"runs-on-list": runs_on_list})["jobs"]
        for job in jobs:
            waited = format_duration(job["queued-seconds"])
            log.info(f"  {job['name']}: {job['result']} on {job['machine']}, queued for {waited}")
        run = sandbox.github.runs[run_id]
        log.info(f"In the simulation: attempt {run.attempt} of the run ended in {run.conclusion}.")
        return jobs


def share_a_machine(log: Log) -> list[Record]:
    """Returns how the GPUs were used without share, and then with it."""
    log.info(
        f"\n4. Serve {_SHARDS} ten-minute jobs of one A100, where the smallest type has eight."
    )
    results = []
    for share in (False, True):
        runs_on_list = json.dumps([_EIGHT_CARDS | {"share": share}])
        log.info(f"runs-on-list: {runs_on_list}")
        with Sandbox(FakeClock()) as sandbox:
            sandbox.ec2.add_image(_IMAGE)
            sandbox.machines.default = Boot(online_after_s=180)
            sandbox.github.queue.submit(
                *(JobSpec(name=f"test {n}", runs_on=["a100"], takes_s=600) for n in range(_SHARDS))
            )
            with log.muted():
                record = _serve(
                    sandbox, log, {"runs-on-list": runs_on_list, "store": sandbox.s3.add_bucket()}
                )
        for line in (f"Machines launched: {len(record['machines'])}.", *gpu_time_lines(record)):
            log.info(f"  {line}")
        used = {key: record[key] for key in ("gpu-seconds-paid", "gpu-seconds-in-jobs")}
        results.append({"share": share, "machines": len(record["machines"]), **used})
    return results


def _serve(sandbox: Sandbox, log: Log, inputs: dict[str, str]) -> Record:
    environ, clock = sandbox.environ | {"GITHUB_RUN_ID": ""}, sandbox.clock
    process, began_at = Process(environ=environ, log=log, clock=clock), clock.now()
    Serving(Fields("Input", {"workflows": "CI", **sandbox.secrets, **inputs}), process).run()
    if sandbox.ec2.running or sandbox.github.runners:
        raise ProvisionerError("The demo left something behind, which is a bug.")
    return make_record(
        "serve", process.journal, environ, began_at=began_at, ended_at=clock.now(), error=None
    )


def _take_back_the_machine_of(sandbox: Sandbox, run_id: int, name: str) -> None:
    job = sandbox.github.queue.job(run_id, name)

    def give_notice(call: Call, proceed: Callable[[], Answer]) -> Answer:
        answer = proceed()
        with sandbox.github.lock:
            sandbox.machines.give_notice(job.runner_name or "")
        return answer

    sandbox.github.fault("jobs", give_notice, when=lambda call: job.status == "in_progress")
