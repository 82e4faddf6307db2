"""Compute Engine's name and keys, and how an entry with those keys is read."""

import re
from dataclasses import dataclass

from provisioner.backends.common_keys import SIZE, read_common, read_markets
from provisioner.backends.interface import Backend
from provisioner.backends.key import Switch, Text, Texts
from provisioner.backends.kind import BackendKind, Wiring
from provisioner.backends.need_keys import read_gpu
from provisioner.model import DefaultPlaces, Market, Offer, Place, Source
from provisioner.model.gpu import AnyGpu
from provisioner.runtime import extras
from provisioner.runtime.text.fields import Fields, Form, truth_of

GCE = "gce"
# This stands for a project that nothing names, as happens when the login step has failed.
NO_PROJECT = "(no project)"

# The default image's driver is not known to support these.
OLDER_THAN_TURING = ("-v100", "-p100", "-p4")

_DEFAULT_ZONES = ("us-central1-a", "us-central1-b", "us-central1-c")
_NAME = "[a-z][a-z0-9-]{0,62}"
_PROJECT = Form(r"([a-z0-9.-]{1,60}:)?[a-z0-9][a-z0-9-]{0,62}", "a project's id, such as my-ci-123")
_LINK = rf"(https://[a-z.]+/compute/v1/)?(projects/{_PROJECT.pattern}/)?"
_TYPE = Form(
    r"[A-Za-z][A-Za-z0-9]{0,9}(-[A-Za-z0-9]+){1,5}", "a machine type such as g2-standard-4"
)
_ZONE = Form(r"[a-z]{2,20}-[a-z]{2,20}[0-9]{1,2}-[a-z0-9]{1,5}", "a zone such as us-central1-a")
_IMAGE = Form(
    rf"({_LINK}global/images/)?(family/)?{_NAME}|{_PROJECT.pattern}/{_NAME}",
    "an image's name or path, family/NAME, or PROJECT/FAMILY",
)
_ACCELERATOR = Form(
    r"([A-Za-z][A-Za-z0-9-]{0,62})(?:: ?([1-9][0-9]?))?",
    "a type and perhaps a count, such as nvidia-tesla-t4:2",
)
_SUBNET = Form(rf"({_LINK}regions/{_NAME}/subnetworks/)?{_NAME}", "a subnet's name or path")
_RESERVATION = Form(
    rf"({_LINK}(zones/{_NAME}/)?reservations/)?{_NAME}",
    "a reservation's name, or projects/PROJECT/reservations/NAME for a shared one",
)
_ACCOUNT = Form(r"(?a)default|[\w.+-]{1,100}@[\w.-]{1,200}", "a service account's e-mail address")


@dataclass(frozen=True, kw_only=True)
class Reserved:
    """A VM must be asked for in this way to get into a reservation."""

    is_targeted: bool  # It must name the reservation. Otherwise any that matches is used.
    is_bound: bool  # It needs the reservation-bound provisioning model.
    local_ssds: int  # It must have exactly this many attached.


@dataclass(frozen=True, kw_only=True)
class GceSource(Source):
    zones: tuple[str, ...]
    image: str = ""  # If this is empty, Google's Deep Learning image is used.
    markets: tuple[Market, ...] = (Market.ON_DEMAND,)
    disk_gb: int | None = None
    accelerator: tuple[str, int] | None = None
    subnets: tuple[str, ...] = ()
    service_account: str | None = None
    reservations: tuple[str, ...] = ()
    reserved_as: Reserved | None = None  # This is set only in the source of a reservation's offer.
    public_ip: bool | None = None  # None asks for an address unless a policy forbids one.

    @property
    def has_own_disk(self) -> bool:
        return self.disk_gb is not None

    @property
    def may_lack_docker(self) -> bool:
        return not self.image

    @property
    def identity_key(self) -> str | None:
        return "gcp-service-account" if self.service_account else None

    @property
    def spot_notice(self) -> str:
        return "google"

    def cards_of(self, machine_type: str) -> AnyGpu | None:
        # The series whose names begin with a or g have GPUs built in.
        if re.match("[ag][0-9]", machine_type):
            return AnyGpu(("nvidia",), driver_may_be_unused=False)
        if self.accelerator is None:
            return None
        is_old = self.accelerator[0].endswith(OLDER_THAN_TURING)
        return AnyGpu(("nvidia",), driver_may_be_unused=is_old and not self.image)

    def way_out(self, offer: Offer) -> object:
        # Each region has a subnet of that name, and its own Cloud NAT.
        region = (offer.zone or "").rpartition("-")[0]
        return (self.place, region, offer.subnet, self.public_ip, self.pre_runner_script)


def places(fields: Fields, home: DefaultPlaces) -> list[Place]:
    """A missing project is no error here, so that stop still cleans the other back ends."""
    default = home.project if re.fullmatch(_PROJECT.pattern, home.project) else NO_PROJECT
    return [Place(GCE, name) for name in fields.texts("gcp-project", _PROJECT) or [default]]


def sources(fields: Fields, home: DefaultPlaces) -> list[Source]:
    if places(fields, home)[0].name == NO_PROJECT:
        raise fields.error(
            "gcp-project",
            "is missing, and GOOGLE_CLOUD_PROJECT names none",
            f"Give {_PROJECT.described}",
        )
    types = fields.texts("gcp-type", _TYPE)
    added = re.fullmatch(_ACCELERATOR.pattern, fields.text("gcp-accelerator", _ACCELERATOR) or "")
    reservations = fields.texts("gcp-reservation", _RESERVATION)
    if not (types or added or reservations or read_gpu(fields)):
        raise fields.error(
            "gcp-type",
            "is missing, so there is nothing to launch",
            f"Give {_TYPE.described}, or a 'gpu'",
        )
    disk = re.fullmatch(SIZE.pattern, fields.text("gcp-disk", SIZE) or "")
    return [
        GceSource(
            place=place,
            **read_common(fields),
            types=tuple(dict.fromkeys(name.lower() for name in types)),
            zones=fields.texts("gcp-zone", _ZONE) or _DEFAULT_ZONES,
            image=fields.text("gcp-image", _IMAGE) or "",
            disk_gb=int(disk[1]) if disk else None,
            markets=_markets(fields),
            reservations=reservations,
            public_ip=fields.flag("gcp-public-ip", True) if "gcp-public-ip" in fields else None,
            accelerator=(added[1].lower(), int(added[2] or 1)) if added else None,
            subnets=fields.texts("gcp-subnet", _SUBNET),
            service_account=fields.text("gcp-service-account", _ACCOUNT),
        )
        for place in places(fields, home)
    ]


def _markets(fields: Fields) -> tuple[Market, ...]:
    """Flex-start comes between spot and standard, as its price does."""
    markets = read_markets(fields, "gcp-spot", "false")
    value = fields.text("gcp-flex-start") or "false"
    is_only = value.lower() == "only"
    if not is_only and truth_of(value) is None:
        raise fields.wrong("gcp-flex-start", value, "true (before standard), false or only")
    if not (is_only or truth_of(value)):
        return markets
    spot = [market for market in markets if market is Market.SPOT]
    standard = [market for market in markets if market is Market.ON_DEMAND and not is_only]
    return (*spot, Market.FLEX_START, *standard)


def not_inherited(item: Fields, entry: Fields, home: DefaultPlaces) -> set[str]:
    """An accelerator goes with the entry's own types."""
    built_in = not all(name.lower().startswith("n1-") for name in item.texts("gcp-type", _TYPE))
    return {"gcp-accelerator"} if built_in else set()


def _open(wiring: Wiring) -> Backend:
    from provisioner.backends.gce.backend import GceBackend

    extras.install("gcp")
    return GceBackend(wiring.settings.gce_endpoint, wiring.clock, wiring.log)


KIND = BackendKind(
    name=GCE,
    open=_open,
    keys={
        "gcp-type": Texts("Compute Engine machine types, tried in order.", "g2-standard-4", _TYPE),
        "gcp-project": Texts("The project. Default: GOOGLE_CLOUD_PROJECT.", "my-ci-123", _PROJECT),
        "gcp-zone": Texts("Zones, tried in order.", "us-central1-a", _ZONE),
        "gcp-image": Text("The image. Default: Google's Deep Learning image.", "family/ci", _IMAGE),
        "gcp-disk": Text("GB for the boot disk.", "200", SIZE),
        "gcp-spot": Switch("true: spot, then standard. false: standard. only: spot.", "only"),
        "gcp-accelerator": Text("The GPUs of an n1 type.", "nvidia-tesla-t4:2", _ACCELERATOR),
        "gcp-subnet": Texts("Subnets, tried in order.", "ci", _SUBNET),
        "gcp-service-account": Text("The VM's account. Default: none.", "default", _ACCOUNT),
        "gcp-flex-start": Switch("true: flex-start before standard. only: no standard.", "only"),
        "gcp-reservation": Texts("Reservations, tried first.", "h100-pool", _RESERVATION),
        "gcp-public-ip": Switch("false declines an external address, and true insists on one."),
    },
    launch_keys=("gcp-type", "gcp-accelerator", "gcp-reservation"),
    gpu_keys=("gcp-type", "gcp-accelerator", "gcp-reservation"),
    read_sources=sources,
    not_inherited=not_inherited,
    place_key="gcp-project",
    zone_key="gcp-zone",
    read_places=places,
)
