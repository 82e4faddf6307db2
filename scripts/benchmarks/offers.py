"""How long the offers command takes over every region."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator

from benchmarks.common import IMAGE, Figure
from provisioner.backends.ec2.images import DEFAULT_PARAMETER
from provisioner.sandbox import Sandbox

# A new account has these enabled.
REGIONS = [
    *(f"us-{name}" for name in ("east-1", "east-2", "west-1", "west-2")),
    *(f"eu-{name}" for name in ("west-1", "west-2", "west-3", "central-1", "north-1")),
    *(f"ap-northeast-{number}" for number in (1, 2, 3)),
    *("ap-southeast-1", "ap-southeast-2", "ap-south-1", "ca-central-1", "sa-east-1"),
]


def every_region() -> Iterator[Figure]:
    with Sandbox() as sandbox:
        ec2 = sandbox.ec2
        ec2.account.regions, ec2.denied_regions = REGIONS, set()
        for region in REGIONS:
            ec2.add_image(IMAGE, region)
            ec2.account.parameters[region, DEFAULT_PARAMETER.format("x86_64")] = IMAGE
        ec2.latency_s = 0.1
        for gpu in ("H100:2", "L4"):
            # The first run only lets moto build its regions, which is no cost of ours.
            offers = _run(gpu)[1]
            for offer in offers:
                ec2.account.prices[offer["type"]] = 2
                ec2.market.spot_prices[offer["type"], f"{offer['region']}a"] = 1
            took_s, offers = _run(gpu)
            priced = {offer["region"] for offer in offers if offer["usd-per-hour"]}
            yield Figure(f"offers of {gpu}: regions priced", len(priced), 17, 17)
            yield Figure(f"offers of {gpu}: seconds", took_s, 10, detail=f"{len(offers)} offers")


def _run(gpu: str) -> tuple[float, list[dict[str, str]]]:
    command = [sys.executable, "-m", "provisioner", "offers", "--gpu", gpu, "--region", "all"]
    keys = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
    began_at = time.time()
    printed = subprocess.check_output([*command, "--json"], env=os.environ | keys)
    return time.time() - began_at, json.loads(printed)["offers"]
