"""The least that a start or a stop can do with boto3. Usage: baseline.py start IMAGE | stop"""

import json
import os
import sys
import uuid
from typing import Any

import boto3
import urllib3

inputs = json.loads(os.environ["PROVISIONER_INPUTS"])
runners = "{GITHUB_API_URL}/repos/{GITHUB_REPOSITORY}/actions/runners".format(**os.environ)
github = urllib3.PoolManager(
    headers={"Authorization": f"Bearer {inputs['GH_PERSONAL_ACCESS_TOKEN']}"}
)
session = boto3.Session(inputs["AWS_ACCESS_KEY"], inputs["AWS_SECRET_KEY"])
ec2 = session.client("ec2", "us-east-1")

if sys.argv[1] == "start":
    asked = {"name": uuid.uuid4().hex, "runner_group_id": 1, "labels": ["gpu"]}
    minted = github.request("POST", f"{runners}/generate-jitconfig", json=asked).json()
    # The sandbox enforces the shipped policy, which allows no launch without these tags.
    names = ("schema", "repository", "run", "label", "runner", "expires")
    tags: list[Any] = [{"Key": f"provisioner:{name}", "Value": "baseline"} for name in names]
    ec2.run_instances(
        ImageId=sys.argv[2],
        InstanceType="g5.xlarge",
        MinCount=1,
        MaxCount=1,
        UserData=minted["encoded_jit_config"],
        TagSpecifications=[
            {"ResourceType": "instance", "Tags": tags},
            {"ResourceType": "volume", "Tags": tags},
        ],
    )
else:
    found = ec2.describe_instances(Filters=[{"Name": "tag:Label", "Values": ["gpu"]}])
    ids = [
        i["InstanceId"] for reservation in found["Reservations"] for i in reservation["Instances"]
    ]
    ec2.terminate_instances(InstanceIds=ids)
    for runner in github.request("GET", runners).json()["runners"]:
        github.request("DELETE", f"{runners}/{runner['id']}")
