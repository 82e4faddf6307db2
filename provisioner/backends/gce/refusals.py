"""What each of Compute Engine's refusals rules out, whether the call or its operation gives it."""

import re
from collections.abc import Callable
from dataclasses import replace

from provisioner.backends.gce import machine_types
from provisioner.backends.gce.api import BadCredentials, GceError
from provisioner.backends.gce.parameters import region_of
from provisioner.backends.gce.source import GCE, GceSource
from provisioner.model import Alike, Machine, Offer, Quota, Refusal
from provisioner.model.gpu import MachineType

# The last two say that the zone could not make the VM just now.
_SHORTAGES = (
    "ZONE_RESOURCE_POOL_EXHAUSTED",
    "UNSUPPORTED_OPERATION",
    "INTERNAL_ERROR",
    "RESOURCE_NOT_READY",
)
# A VM that has stopped holds no GPU, vCPU or address, but it still holds these.
_HELD_WHEN_STOPPED = ("SSD_TOTAL_GB", "DISKS_TOTAL_GB", "HDB_TOTAL_GB", "INSTANCES")
_MORE_CHOICE = "List more zones in 'gcp-zone', more types, or a 'fallback'."
# Each row has words of the message, what another offer must share to be ruled out, and the remedy.
_BY_TEXT: tuple[tuple[str, tuple[str, ...], str], ...] = (
    ("serviceaccount", ("source",), "Check 'gcp-service-account', and grant Service Account User."),
    (
        "machinetype|acceleratortype",
        ("zone", "machine_type", "gpu_model"),
        "Choose a zone that has this type.",
    ),
    ("vmexternalipaccess", ("source",), "A policy forbids that, so remove 'gcp-public-ip'."),
    ("disksize", ("source",), "Give 'gcp-disk' at least the image's size."),
    ("image", ("source",), "Give 'gcp-image' an image that exists and that this project may use."),
    (
        "subnetwork",
        ("region_of_zone", "subnet"),
        "Give 'gcp-subnet' a subnet of each zone's region.",
    ),
    ("networks/default", ("subnet",), "The project has no default network: set 'gcp-subnet'."),
    ("unknownzone|locations/|'zone'", ("zone",), "Check 'gcp-zone'."),
    ("billing|hasnotbeenused|isdisabled", (), "Enable billing and the Compute Engine API."),
)


def refusal_for(offer: Offer, error: GceError) -> Refusal:
    def refusal(
        rules_out: Callable[[Offer], bool], remedy: str, permanent: bool = True, brief: str = ""
    ) -> Refusal:
        return Refusal(
            reason=error.cause,
            remedy=remedy,
            permanent=permanent,
            brief=brief,
            rules_out=rules_out,
        )

    code = error.code
    if code.startswith(_SHORTAGES):
        stock = ("zone", "machine_type", "market", "reservation", "gpu_model")
        return refusal(Alike(offer, *stock), _MORE_CHOICE, False, code)
    if offer.reservation and "reservation" in error.detail.lower():
        is_full = "available resources" in error.detail
        remedy = "Wait for room in the reservation." if is_full else "Check 'gcp-reservation'."
        return refusal(Alike(offer, "zone", "reservation"), remedy, permanent=not is_full)
    if code in ("QUOTA_EXCEEDED", "quotaExceeded"):
        named = re.search(r"Quota '(\w+)'", error.detail)
        metric = named[1] if named else "of this type"
        everywhere = metric.endswith("_ALL_REGIONS")
        where = "" if everywhere else f" in {region_of(offer.zone or '')}"
        limit = re.search(r"Limit: ([0-9]+)", error.detail)
        need = _need(offer, metric)
        quota = Quota(
            used_by=lambda machine: _used_by(machine, offer, metric),
            need=max(1, need),
            limit=int(limit[1]) if limit and need else None,
            is_held_when_stopped=metric in _HELD_WHEN_STOPPED,
        )
        refused = refusal(
            _same_quota(offer, metric, everywhere),
            f"Raise the quota {metric} of {offer.place}{where} (IAM & Admin > Quotas)"
            + (f"; each machine needs {need}." if need else "."),
            permanent=limit is not None and int(limit[1]) < max(1, need),
            brief=f"{code} ({metric})",
        )
        return replace(refused, quota=quota)
    if code == "IP_SPACE_EXHAUSTED":
        return refusal(
            Alike(offer, "region_of_zone", "subnet"), "Add a subnet to 'gcp-subnet'.", False
        )
    if isinstance(error, BadCredentials):
        return refusal(lambda other: other.place.backend == GCE, error.remedy)
    text = error.detail.lower().replace(" ", "")
    for words, shared, remedy in _BY_TEXT:
        if re.search(words, text):
            return refusal(Alike(offer, *shared), remedy)
    if error.remedy or code == "notFound":
        return refusal(Alike(offer), error.remedy or "Check 'gcp-project'.")
    return refusal(
        Alike(offer, "source", "machine_type", "market"),
        "Correct the entry as Compute Engine's message says.",
    )


def _type_of(offer: Offer) -> MachineType | None:
    """A refusal is compared with every back end's offers, and only Google's have a type here."""
    source = offer.source
    return (
        machine_types.describe_type(source, offer.machine_type)
        if isinstance(source, GceSource)
        else None
    )


def _need(offer: Offer, metric: str) -> int:
    kind = _type_of(offer)
    if kind is None:
        return 0
    return kind.gpus if "GPU" in metric else kind.vcpus if "CPUS" in metric else 0


def _used_by(machine: Machine, offer: Offer, metric: str) -> int:
    """Returns how much the machine holds of the quota that refused the offer.

    Its market makes no difference, since short-lived GPU VMs all draw on the same quota.
    """
    source = offer.source
    if machine.accelerator and isinstance(source, GceSource):
        source = replace(source, accelerator=machine.accelerator)
    like = replace(offer, source=source, machine_type=machine.machine_type, zone=machine.zone)
    if not (metric.endswith("_ALL_REGIONS") or Alike(offer, "region_of_zone")(like)):
        return 0
    # Every VM holds a disk and an address. A type that we do not know may hold anything.
    if not _need(offer, metric):
        return 1
    is_shared = metric.endswith("_ALL_REGIONS") or _group(like, metric) == _group(offer, metric)
    return _need(like, metric) if is_shared else 0


def _group(offer: Offer, metric: str) -> str:
    """Types share a GPU quota if they have one model, and a CPU quota if they have one family."""
    kind = _type_of(offer)
    return kind.model if kind and "GPU" in metric else offer.machine_type.partition("-")[0]


def _same_quota(offer: Offer, metric: str, everywhere: bool) -> Callable[[Offer], bool]:
    def covers(other: Offer) -> bool:
        if other.place != offer.place or _need(other, metric) < _need(offer, metric):
            return False
        # A reservation has its own GPUs and vCPUs.
        if other.reservation and _need(offer, metric):
            return False
        if everywhere:
            return True
        # This is a quota of disks, addresses or instances.
        if not re.search("GPU|CPU|of this type", metric):
            return Alike(offer, "region_of_zone")(other)
        is_alike = _group(other, metric) == _group(offer, metric)
        return is_alike and Alike(offer, "region_of_zone", "market")(other)

    return covers
