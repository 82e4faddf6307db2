"""Which of Compute Engine's quotas a VM draws on, and how large they are."""

from collections.abc import Mapping
from functools import cache

from provisioner.backends.gce import machine_types
from provisioner.backends.gce.api import CALL_OPTIONS, GceApi
from provisioner.backends.gce.parameters import region_of
from provisioner.backends.gce.source import GceSource
from provisioner.errors import ProvisionerError
from provisioner.model import Market, Offer, QuotaLimit

ALL_REGIONS = "GPUS_ALL_REGIONS"
_LONGEST_TEMPORARY_S = 7 * 86400
_METRIC_NAMES = {
    "nvidia-a100-80gb": "A100_80GB",
    "nvidia-h100-80gb": "H100",
    "nvidia-h100-mega-80gb": "H100_MEGA",
    "nvidia-h200-141gb": "H200",
    "nvidia-rtx-pro-6000": "RTX_PRO_6000",
}
# On demand, these share one metric with a dimension for each, which this API does not list.
_BY_FAMILY = ("H100", "H100_MEGA", "H200", "B200", "RTX_PRO_6000")


def regional_needs(
    offer: Offer[GceSource], limits: Mapping[str, float], disk_gb: int = 0
) -> dict[str, int]:
    """Returns what one VM needs of each quota of its region. The limits say which are granted."""
    source, needs = offer.source, {}
    kind = machine_types.describe_type(source, offer.machine_type)
    has_gpus = bool(kind and kind.gpus)
    # A GPU VM that is deleted within a week counts as preemptible, and all of ours are deleted.
    is_temporary = has_gpus and offer.lifetime_s <= _LONGEST_TEMPORARY_S

    def metric(standard: str, preemptible: str) -> str:
        may_use_it = is_temporary or offer.market is Market.SPOT
        return preemptible if may_use_it and limits.get(preemptible) else standard

    if kind and kind.gpus:
        model = _METRIC_NAMES.get(kind.model) or kind.model.rpartition("-")[2].upper()
        standard = "GPUS_PER_GPU_FAMILY" if model in _BY_FAMILY else f"NVIDIA_{model}_GPUS"
        preemptible = f"PREEMPTIBLE_NVIDIA_{model}_GPUS"
        is_flex = offer.market is Market.FLEX_START
        needs[preemptible if is_flex else metric(standard, preemptible)] = kind.gpus
    # The types with GPUs built in need no quota of vCPUs.
    if kind and kind.name.startswith("n1-"):
        needs[metric("CPUS", "PREEMPTIBLE_CPUS")] = kind.vcpus
    if disk_gb and machine_types.disk_type(offer.machine_type) == "pd-balanced":
        needs["SSD_TOTAL_GB"] = disk_gb
    return needs


def read_limits(api: GceApi, project: str, region: str | None) -> dict[str, float]:
    """Returns the region's limits, or with no region those of the whole project."""
    service, asked = ("Regions", {"region": region}) if region else ("Projects", {})
    reply = api.call(
        service,
        lambda client: client.get({"project": project, **asked}, **CALL_OPTIONS),
        attempts=3,
    )
    return {quota.metric: quota.limit for quota in reply.quotas}


class KnownLimits:
    def __init__(self, api: GceApi) -> None:
        self._api = api
        self._limits = cache(self._read)

    def tightest(self, offer: Offer[GceSource], count: int) -> QuotaLimit | None:
        """Returns a quota that is too small, or else None if any of them is not known."""
        limits = self._limits(offer.place.name, region_of(offer.zone or ""))
        needs = regional_needs(offer, limits)
        limits = limits | self._limits(offer.place.name, None)
        if offer.hardware and offer.hardware.gpus and ALL_REGIONS in limits:
            needs[ALL_REGIONS] = offer.hardware.gpus
        # A negative limit means that there is none.
        known = [
            QuotaLimit(name, int(limits[name]) if limits[name] >= 0 else count * need, count * need)
            for name, need in needs.items()
            if name in limits
        ]
        short = [quota for quota in known if not quota.is_enough]
        return next(iter(short or (known if len(known) == len(needs) else [])), None)

    def _read(self, project: str, region: str | None) -> dict[str, float]:
        try:
            return read_limits(self._api, project, region)
        except ProvisionerError:
            return {}
