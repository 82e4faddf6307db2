"""Ends each leased EC2 machine that has outlived its deadline. AWS runs this on a schedule.

It runs alone in Lambda, so it imports nothing of provisioner's.
"""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

PREFIX = "provisioner:"
# These tags mean the same in every schema of the lease.
FIELDS = ("schema", "repository", "run", "label", "runner", "expires")
GRACE_S = 120  # A sound machine powers itself off first, and says why.
CONFIG = Config(connect_timeout=5, read_timeout=20, retries={"total_max_attempts": 4})


def handler(event: object, context: object) -> None:
    """Raises if a machine may be left, so that the function's metric of errors shows it."""
    regions = boto3.client("ec2", config=CONFIG).describe_regions()["Regions"]
    clients = [boto3.client("ec2", region["RegionName"], config=CONFIG) for region in regions]
    with ThreadPoolExecutor(len(clients)) as pool:
        problems = [problem for found in pool.map(sweep, clients) for problem in found]
    if problems:
        raise RuntimeError("; ".join(problems))


def sweep(ec2: Any) -> list[str]:
    """Returns what went wrong in one region."""
    region, problems = ec2.meta.region_name, []
    filters = [
        {"Name": "tag-key", "Values": [f"{PREFIX}expires"]},
        {"Name": "instance-state-name", "Values": ["pending", "running", "stopping", "stopped"]},
    ]
    try:
        pages = ec2.get_paginator("describe_instances").paginate(Filters=filters)
        expired = [
            i["InstanceId"] for i in pages.search("Reservations[].Instances[]") if has_expired(i)
        ]
    except (BotoCoreError, ClientError) as error:
        # An organization's policy may close a region, and nothing can then be launched there.
        return [] if "UnauthorizedOperation" in str(error) else [f"{region}: {error}"]
    # Each has a call of its own, since one that is protected would fail the call for all.
    for name in expired:
        try:
            ec2.terminate_instances(InstanceIds=[name])
            print(f"Ended {name} in {region}, whose lease had expired.")
        except (BotoCoreError, ClientError) as error:
            problems.append(f"{name} in {region}: {error}")
    return problems


def has_expired(instance: dict[str, Any]) -> bool:
    tags = {tag["Key"]: tag.get("Value", "") for tag in instance.get("Tags", [])}
    try:
        lease = {name: tags[PREFIX + name] for name in FIELDS}
        expires = datetime.strptime(lease["expires"], "%Y-%m-%dT%H:%M:%S%z")
    except (KeyError, ValueError):
        return False
    name, given = lease["repository"].lower(), os.environ
    is_ours = given["REPOSITORY"].lower() in ("", name)
    is_ours &= given["ORGANIZATION"].lower() in ("", name.partition("/")[0])
    return is_ours and time.time() > expires.timestamp() + GRACE_S
