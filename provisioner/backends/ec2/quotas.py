"""EC2's vCPU quotas: which one a machine draws on, how large it is, and asking for more."""

import re
import threading
from dataclasses import dataclass, field, replace
from typing import Any

from provisioner.backends.ec2 import instance_types
from provisioner.backends.ec2.api import Ec2Api, Ec2Error
from provisioner.errors import ProvisionerError
from provisioner.model import Market

_CODES = {
    ("G and VT", Market.ON_DEMAND): "L-DB2E81BA",
    ("G and VT", Market.SPOT): "L-3819A6DF",
    ("P", Market.ON_DEMAND): "L-417A185B",
    ("P", Market.SPOT): "L-7212CCBC",
    ("Standard", Market.ON_DEMAND): "L-1216C47A",
    ("Standard", Market.SPOT): "L-34B43A08",
}
# In some accounts the spot quota for P is named for the older generations, and P5 has this one.
_SPOT_P5_CODE = "L-C4BD4855"
MOST_OPEN_REQUESTS = 2  # A region takes no more at once.


class TooManyOpenRequests(ProvisionerError):
    pass


@dataclass(frozen=True)
class VcpuQuota:
    group: str  # This names the families that share it.
    market: Market
    code: str | None
    name: str = field(compare=False)
    limit: int | None = field(default=None, compare=False)  # This is None until it has been read.

    @classmethod
    def of(cls, machine_type: str, market: Market) -> "VcpuQuota":
        """Returns the quota that such a machine draws on in a current account."""
        group = instance_types.quota_group(machine_type)
        name = f"Running On-Demand {group} instances"
        if market is Market.SPOT:
            name = f"All {group} Spot Instance Requests"
        return cls(group, market, _CODES.get((group, market)), name)

    def covers(self, machine_type: str, market: Market) -> bool:
        if (instance_types.quota_group(machine_type), market) != (self.group, self.market):
            return False
        generations = re.findall(r"\bP[0-9]+", self.name)
        return not generations or machine_type.upper().startswith(tuple(generations))


# One type of each kind of GPU machine stands for the rest.
GPU_TYPES = ("g5.xlarge", "p5.4xlarge")


def read_quota(
    api: Ec2Api, region: str, machine_type: str, market: Market, *, attempts: int
) -> VcpuQuota:
    """Returns the quota that such a machine draws on in this account, as its real name shows."""

    def read(code: str) -> VcpuQuota:
        found = api.call_service(
            "service-quotas",
            region,
            lambda quotas: quotas.get_service_quota(ServiceCode="ec2", QuotaCode=code),
            attempts=attempts,
        )["Quota"]
        return replace(usual, code=code, name=found["QuotaName"], limit=int(found["Value"]))

    usual = VcpuQuota.of(machine_type, market)
    quota = read(usual.code) if usual.code else usual
    if not quota.covers(machine_type, market) and machine_type.startswith("p5"):
        quota = read(_SPOT_P5_CODE)
    return quota if quota.covers(machine_type, market) else replace(usual, code=None)


def open_requests(api: Ec2Api, region: str) -> dict[str, int]:
    """Returns the value of each request that AWS has not yet answered, by its quota's code."""

    def read(quotas: Any) -> list[Any]:
        pages = quotas.get_paginator("list_requested_service_quota_change_history")
        return list(pages.paginate().search("RequestedQuotas"))

    asked = filter(None, api.call_service("service-quotas", region, read, attempts=6))
    waiting = (item for item in asked if item["Status"] in ("PENDING", "CASE_OPENED"))
    return {item["QuotaCode"]: int(item["DesiredValue"]) for item in waiting}


def request_limit(api: Ec2Api, region: str, code: str, vcpus: int) -> None:
    try:
        api.call_service(
            "service-quotas",
            region,
            lambda quotas: quotas.request_service_quota_increase(
                ServiceCode="ec2", QuotaCode=code, DesiredValue=vcpus
            ),
            attempts=6,
        )
    except Ec2Error as error:
        if error.code == "QuotaExceededException":
            raise TooManyOpenRequests(error.cause) from None
        # AWS takes one request at a time for a quota, and a lost answer leads here too.
        if error.code != "ResourceAlreadyExistsException":
            raise


class KnownQuotas:
    """This asks for each quota only once. A start can do without a limit that it cannot read."""

    def __init__(self, api: Ec2Api, attempts: int = 1) -> None:
        self._api = api
        self._attempts = attempts
        self._locks: dict[object, threading.Lock] = {}
        self._known: dict[object, list[VcpuQuota]] = {}

    def of(self, region: str, machine_type: str, market: Market) -> VcpuQuota:
        usual = VcpuQuota.of(machine_type, market)
        with self._locks.setdefault((region, usual), threading.Lock()):
            known = self._known.setdefault((region, usual), [])
            for quota in known:
                if quota.covers(machine_type, market):
                    return quota
            try:
                quota = read_quota(self._api, region, machine_type, market, attempts=self._attempts)
            except ProvisionerError:
                quota = usual
            # One that could not be found must not pass for that of the other generations.
            if quota.code or not usual.code:
                known.append(quota)
            return quota
