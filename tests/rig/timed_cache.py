"""Prints the figures of the cache for scripts/bench, against a real S3 service on loopback."""

import json
import os
import random
import shutil
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from provisioner.backends.gce.parameters import DEFAULT_IMAGE
from provisioner.sandbox import Sandbox
from tests.rig import needs
from tests.rig.caches import CacheMachine
from tests.rig.minio import BUCKET, Minio
from tests.rig.steps import BriskClock, Steps


def fill(folder):
    """Four large files and 20,000 small ones hold 2 GB, of which nothing compresses."""
    numbers = random.Random(0)
    for number in range(4):
        with (folder / f"weights-{number}").open("wb") as file:
            for _ in range(45):
                file.write(os.urandom(10**7))
    for number in range(20_000):
        (path := folder / f"small/{number % 256}/{number}").parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_bytes(os.urandom(numbers.randrange(20_000)))


def seconds(work):
    os.sync()
    began = time.monotonic()
    warnings = work()
    assert not warnings, warnings
    return time.monotonic() - began


def stored_bytes():
    pages = minio.s3.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix="cache/")
    return sum(item["Size"] for page in pages for item in page["Contents"])


def copy(source, target):
    login = {f"AWS_{name}": sandbox.secrets[key] for name, key in _LOGIN.items()}
    command = [needs.program("s5cmd"), "--log=error", "--endpoint-url", minio.url, "cp"]
    subprocess.run([*command, source, target], env=login, check=True)


_LOGIN = {"ACCESS_KEY_ID": "AWS_ACCESS_KEY", "SECRET_ACCESS_KEY": "AWS_SECRET_KEY"}
with (
    tempfile.TemporaryDirectory() as name,
    Sandbox(BriskClock()) as sandbox,
    closing(Minio(sandbox, top := Path(name))) as minio,
):
    sandbox.gce.images[DEFAULT_IMAGE] = 50
    steps = Steps(sandbox, top)
    steps.inputs |= {"store": minio.address, "aws-role": sandbox.ec2.account.role}
    steps.inputs |= {"aws-access-key": "", "aws-secret-key": ""}
    first = CacheMachine(steps, top / "first")
    first.restore()
    fill(first.cache)
    found = {"save_s": seconds(first.save)}
    copy(f"{first.cache}/", f"s3://{BUCKET}/plain/")
    shutil.rmtree(first.home)
    plain, restores, saves, before = [], [], [], stored_bytes()
    for turn in range(3):
        plain.append(seconds(lambda: copy(f"s3://{BUCKET}/plain/*", f"{top}/plain/")))
        shutil.rmtree(top / "plain")
        machine = CacheMachine(steps, top / f"next-{turn}")
        restores.append(seconds(machine.restore))
        saves.append(seconds(machine.save))
        shutil.rmtree(machine.home)
    found |= {"plain_s": median(plain), "restore_s": median(restores), "unchanged_s": max(saves)}
    print(json.dumps(found | {"sent_bytes": stored_bytes() - before}))
