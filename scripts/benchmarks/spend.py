"""The budget and the report, in a month of 50,000 machines. Each call to the store takes 50 ms."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator

from benchmarks.common import ACTION, Figure, step_environ
from benchmarks.speed import LATENCY_S, over_the_limit, peak_mb, run, start_environ, world
from provisioner.model.spend import DAY_S, Books, Charge, Month, day_of
from provisioner.sandbox import Sandbox

MACHINES, DAYS = 50_000, 28


def _record(number: int, began_at: float) -> str:
    charge = Charge(
        name=f"provisioner-{9_000_000_000 + number}-1-{number:08x}",
        repository=f"acme/repository-{number % 30}",
        workflow=f"Workflow {number % 50}",
        entry="gpu",
        backend="ec2",
        place="us-east-1",
        zone="us-east-1a",
        machine_type="g5.xlarge",
        market="spot",
        reserved_at=began_at,
        began_at=began_at,
        ended_at=began_at + 720,
        price=0.5,
        highest_price=1.006,
        on_demand_price=1.006,
        is_exact=True,
        in_jobs_s=500,
    )
    return f"{json.dumps(charge.as_stored())}\n"


def _fill(sandbox: Sandbox, months: list[Month]) -> str:
    store = sandbox.s3.add_bucket()
    objects = {"books.json": Books(100_000, {str(month): 5000 for month in months}).as_text()}
    for month in months:
        for day in range(DAYS):
            at = month.begins_at + day * DAY_S
            lines = (_record(number, at) for number in range(day, MACHINES, DAYS))
            objects[f"spend/{day_of(at)}.jsonl"] = "".join(lines)
    for key, text in objects.items():
        sandbox.s3.moto.put_object(store.removeprefix("s3://"), key, text.encode())
    sandbox.s3.latency_s = LATENCY_S
    sandbox.ec2.account.prices["g5.xlarge"] = 1.006
    return store


def spend() -> Iterator[Figure]:
    this = Month.of(time.time())
    with world() as sandbox:
        store = _fill(sandbox, [Month.of(this.begins_at - 1), this])

        def start(count: int) -> float:
            given = json.loads(start_environ(sandbox, count=count)["PROVISIONER_INPUTS"])
            return run(ACTION, step_environ(sandbox, **given, store=store))[0]

        start(1)
        calls = [call for call in sandbox.s3.log if call.operation.endswith("Object")]
        detail = "and one for the bucket's region in each process"
        yield Figure("calls that the budget adds to a launch", len(calls), 2, 2, detail)
        time.sleep(3)  # EC2's bucket fills again.
        began = start(64)
        took_s = sandbox.ec2.instances[-1].launched_at - began
        yield over_the_limit("64 runners under a budget", took_s, 64)

        command = [sys.executable, "-m", "provisioner", "spend", "--store", store, "--month=last"]
        environ = os.environ | {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
        began = time.time()
        with subprocess.Popen(command, env=environ, stdout=subprocess.PIPE, text=True) as process:
            used_mb = peak_mb(process)
            took_s = time.time() - began
            assert " 50,000 " in process.communicate()[0]
        yield Figure("spend, seconds", took_s, 5)
        yield Figure("spend, peak memory in MB", used_mb, 200)
