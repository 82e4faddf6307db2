"""What EC2 says of types, subnets and reservations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from provisioner.backends.ec2.api import Ec2Api
from provisioner.backends.ec2.source import Ec2Source
from provisioner.model.gpu import MachineType

if TYPE_CHECKING:
    from types_boto3_ec2 import EC2Client
    from types_boto3_ec2.type_defs import (
        CapacityReservationTypeDef,
        FilterTypeDef,
        InstanceTypeInfoTypeDef,
    )

# There is no filter on GPUs, and all types together take a dozen pages.
GPU_FAMILIES = ("g*", "p*")


def describe_types(
    api: Ec2Api, region: str, names: Sequence[str]
) -> dict[str, InstanceTypeInfoTypeDef]:
    def read(ec2: EC2Client) -> dict[str, InstanceTypeInfoTypeDef]:
        pages = ec2.get_paginator("describe_instance_types").paginate(
            Filters=[{"Name": "instance-type", "Values": names}], PaginationConfig={"PageSize": 100}
        )
        return {item["InstanceType"]: item for page in pages for item in page["InstanceTypes"]}

    return api.call(region, read, attempts=3)


def read_machine_type(info: InstanceTypeInfoTypeDef) -> MachineType:
    gpu = (info.get("GpuInfo", {}).get("Gpus") or [{}])[0]
    return MachineType(
        name=info["InstanceType"],
        vcpus=info.get("VCpuInfo", {}).get("DefaultVCpus", 0),
        memory_mib=info.get("MemoryInfo", {}).get("SizeInMiB", 0),
        model=gpu.get("Name", ""),
        gpus=gpu.get("Count", 0) if gpu.get("GpuPartitionSize", 1) >= 1 else 0,
        gpu_memory_gb=gpu.get("MemoryInfo", {}).get("SizeInMiB", 0) / 1024,
    )


def zones_of(api: Ec2Api, source: Ec2Source) -> dict[str, str]:
    """Returns each subnet's zone. A subnet that does not exist is left out."""
    if not source.subnets:
        return {}
    only: FilterTypeDef = {"Name": "subnet-id", "Values": source.subnets}
    reply = api.call(
        source.place.name, lambda ec2: ec2.describe_subnets(Filters=[only]), attempts=3
    )
    return {subnet["SubnetId"]: subnet["AvailabilityZone"] for subnet in reply["Subnets"]}


def reservation(api: Ec2Api, region: str, name: str) -> CapacityReservationTypeDef | None:
    reply = api.call(
        region, lambda ec2: ec2.describe_capacity_reservations(CapacityReservationIds=[name])
    )
    return next(iter(reply.get("CapacityReservations", [])), None)
