"""EC2's vCPU quotas: which one a machine draws on, how large it is, and asking for more."""

import re
import threading
from dataclasses import dataclass
from typing import Any

from provisioner.backends.ec2 import instance_types
from provisioner.backends.ec2.api import Ec2Api, Ec2Error
from provisioner.errors import ProvisionerError
from provisioner.model import Market

_CODES = {
    ("G and VT", Market.ON_DEMAND): "L-DB2E81BA",
    ("G and VT", Market.SPOT): "L-3819A6DF",
    ("P", Market.ON_DEMAND): "L-417A185B",
    ("P4, P3 and P2", Market.SPOT): "L-7212CCBC",
    ("P5", Market.SPOT): "L-C4BD4855",
    ("Standard", Market.ON_DEMAND): "L-1216C47A",
    ("Standard", Market.SPOT): "L-34B43A08",
}


@dataclass(frozen=True)
class VcpuQuota:
    group: str  # This names the families that share it, as the quota's name does.
    market: Market

    @classmethod
    def of(cls, machine_type: str, market: Market) -> "VcpuQuota":
        group = instance_types.quota_group(machine_type)
        # On demand all P types share one quota, but on spot they do not.
        if market is Market.SPOT and (generation := re.match("p[0-9]+", machine_type)):
            is_older = generation[0] in ("p2", "p3", "p4")
            group = "P4, P3 and P2" if is_older else generation[0].upper()
        return cls(group, market)

    @property
    def code(self) -> str | None:
        return _CODES.get((self.group, self.market))

    @property
    def name(self) -> str:
        if self.market is Market.SPOT:
            return f"All {self.group} Spot Instance Requests"
        return f"Running On-Demand {self.group} instances"


GPU_QUOTAS = [VcpuQuota(group, market) for group, market in _CODES if group != "Standard"]


def read_limit(api: Ec2Api, region: str, code: str, *, attempts: int = 3) -> int:
    reply = api.call_service(
        "service-quotas",
        region,
        lambda quotas: quotas.get_service_quota(ServiceCode="ec2", QuotaCode=code),
        attempts=attempts,
    )
    return int(reply["Quota"]["Value"])


def pending_limit(api: Ec2Api, region: str, code: str) -> int | None:
    """Returns the value of a request that AWS has not yet answered."""

    def read(quotas: Any) -> list[Any]:
        pages = quotas.get_paginator("list_requested_service_quota_change_history_by_quota")
        return list(pages.paginate(ServiceCode="ec2", QuotaCode=code).search("RequestedQuotas"))

    asked = filter(None, api.call_service("service-quotas", region, read))
    waiting = (item for item in asked if item["Status"] in ("PENDING", "CASE_OPENED"))
    return max((int(item["DesiredValue"]) for item in waiting), default=None)


def request_limit(api: Ec2Api, region: str, code: str, vcpus: int) -> None:
    try:
        api.call_service(
            "service-quotas",
            region,
            lambda quotas: quotas.request_service_quota_increase(
                ServiceCode="ec2", QuotaCode=code, DesiredValue=vcpus
            ),
        )
    except Ec2Error as error:
        # AWS takes one request at a time for a quota, and a lost answer leads here too.
        if error.code != "ResourceAlreadyExistsException":
            raise


class KnownLimits:
    """This asks for each limit only once. A start can do without a limit that it cannot read."""

    def __init__(self, api: Ec2Api) -> None:
        self._api = api
        self._locks: dict[tuple[str, str], threading.Lock] = {}
        self._limits: dict[tuple[str, str], int | None] = {}

    def of(self, region: str, quota: VcpuQuota) -> int | None:
        if quota.code is None:
            return None
        key = (region, quota.code)
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._limits:
                try:
                    self._limits[key] = read_limit(self._api, *key, attempts=1)
                except ProvisionerError:
                    self._limits[key] = None
            return self._limits[key]
