"""Why EC2 refuses a launch that moto would accept. The rules follow the EC2 User Guide."""

import base64
import re
from collections.abc import Iterable, Mapping

from moto.ec2.models.instance_types import INSTANCE_TYPES

from provisioner.sandbox.account import AwsAccount

Parameters = Mapping[str, str]
Objection = tuple[str, str]  # This is an error code and its message.

# Each row has the families that share a vCPU quota, and its codes on demand and for spot.
_QUOTAS = (
    ("g|vt", "L-DB2E81BA", "L-3819A6DF"),
    ("p", "L-417A185B", "L-7212CCBC"),
    ("[acdhimrtz]", "L-1216C47A", "L-34B43A08"),
)
_OLDER_SPOT_P5 = "L-C4BD4855"


def subnet_in(launch: Parameters) -> str | None:
    return launch.get("SubnetId") or launch.get("NetworkInterface.1.SubnetId")


def form_objection(launch: Parameters, image_architecture: str) -> Objection | None:
    if len(base64.b64decode(launch.get("UserData", ""))) > 16384:
        return "InvalidParameterValue", "User data is limited to 16384 bytes"
    has_interface = "NetworkInterface.1.DeviceIndex" in launch
    if has_interface and ("SubnetId" in launch or "SecurityGroupId.1" in launch):
        return "InvalidParameterCombination", "An interface must hold the subnet and the groups."
    described = INSTANCE_TYPES.get(launch["InstanceType"])
    if described and image_architecture not in described["ProcessorInfo"]["SupportedArchitectures"]:
        return "InvalidParameterValue", "The instance type cannot run this image's architecture."
    return None


def quota_objection(
    launch: Parameters, holders: Iterable[Parameters], account: AwsAccount
) -> Objection | None:
    """The holders are the launches of the region's instances that have not yet terminated."""
    code = _quota_code(launch, account)
    if code is None:
        return None
    in_use = sum(_vcpus(other) for other in holders if _quota_code(other, account) == code)
    if in_use + _vcpus(launch) <= (limit := account.quotas[code]):
        return None
    if _is_spot(launch):
        return "MaxSpotInstanceCountExceeded", "Max spot instance count exceeded"
    return "VcpuLimitExceeded", f"That is more than your current vCPU limit of {limit}."


def _is_spot(launch: Parameters) -> bool:
    return launch.get("InstanceMarketOptions.MarketType") == "spot"


def _quota_code(launch: Parameters, account: AwsAccount) -> str | None:
    if any(key.endswith(".CapacityReservationId") for key in launch):
        return None  # The reservation itself has taken its share of the quota.
    is_spot_p5 = _is_spot(launch) and launch["InstanceType"].startswith("p5")
    if is_spot_p5 and _OLDER_SPOT_P5 in account.quota_names:
        return _OLDER_SPOT_P5
    for families, on_demand, spot in _QUOTAS:
        if re.match(families, launch["InstanceType"]):
            return spot if _is_spot(launch) else on_demand
    return None


def _vcpus(launch: Parameters) -> int:
    described = INSTANCE_TYPES.get(launch["InstanceType"])
    return int(described["VCpuInfo"]["DefaultVCpus"]) if described else 1
