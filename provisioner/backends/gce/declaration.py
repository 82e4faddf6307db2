"""Compute Engine's keys, how an entry with those keys is read, and what it can do."""

import re
from collections.abc import Mapping

from provisioner.backends import common_keys
from provisioner.backends.gce.source import GCE, NO_PROJECT, GceSource
from provisioner.backends.interface import Backend
from provisioner.backends.key import (
    SIZE,
    Gigabytes,
    MachineTypes,
    OneValue,
    Spot,
    Switch,
    Text,
    Texts,
    TrueOrFalse,
    keys_in,
)
from provisioner.backends.kind import BackendKind, Wiring
from provisioner.model import DefaultPlaces, Market, Place, Source
from provisioner.runtime import extras
from provisioner.runtime.text.credentials import read_url
from provisioner.runtime.text.fields import Fields, Form, trim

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


class _Accelerator(OneValue):
    def read(self, fields: Fields) -> tuple[str, int] | None:
        given = self.parts(fields)
        return (given[1].lower(), int(given[2] or 1)) if given else None


class _FlexStart(TrueOrFalse):
    def read(self, fields: Fields) -> tuple[Market, ...]:
        """Returns every market. Flex-start comes between spot and standard, as its price does."""
        markets, word = SPOT.read(fields), self.word(fields)
        if not word:
            return markets
        spot = [market for market in markets if market is Market.SPOT]
        standard = [m for m in markets if m is Market.ON_DEMAND and word != self.also]
        return (*spot, Market.FLEX_START, *standard)


TYPES = MachineTypes(
    "gcp-type",
    "Compute Engine machine types, tried in order.",
    "g2-standard-4",
    _TYPE,
    decides=("type",),
)
PROJECTS = Texts(
    "gcp-project",
    "The project. Default: GOOGLE_CLOUD_PROJECT.",
    "my-ci-123",
    _PROJECT,
    never_empty=True,
    decides=("project",),
)
ZONES = Texts(
    "gcp-zone", "Zones, tried in order.", "us-central1-a", _ZONE, decides=("region", "zone")
)
IMAGE = Text(
    "gcp-image",
    "The image. Default: Google's Deep Learning image.",
    "family/ci",
    _IMAGE,
    never_empty=True,
    decides=("image",),
)
DISK = Gigabytes("gcp-disk", "GB for the boot disk.", "200", SIZE, decides=("disk",))
SPOT = Spot(
    "gcp-spot", "true: spot, then standard. false: standard. only: spot.", decides=("market",)
)
ACCELERATOR = _Accelerator(
    "gcp-accelerator", "The GPUs of an n1 type.", "nvidia-tesla-t4:2", _ACCELERATOR
)
SUBNETS = Texts(
    "gcp-subnet", "Subnets, tried in order.", "ci", _SUBNET, never_empty=True, decides=("subnet",)
)
ACCOUNT = Text(
    "gcp-service-account", "The VM's account. Default: none.", "default", _ACCOUNT, never_empty=True
)
FLEX_START = _FlexStart(
    "gcp-flex-start",
    "true: flex-start before standard. only: no standard.",
    "only",
    "true (before standard), false or only",
    decides=("market",),
)
RESERVATIONS = Texts(
    "gcp-reservation",
    "Reservations, tried first.",
    "h100-pool",
    _RESERVATION,
    decides=("reservation",),
)
PUBLIC_IP = Switch("gcp-public-ip", "false declines an external address, and true insists on one.")


def _project_in(environ: Mapping[str, str]) -> str | None:
    # google-github-actions/auth sets each of these.
    names = ("GOOGLE_CLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT", "GCLOUD_PROJECT")
    project = next(filter(None, (trim(environ.get(name, "")) for name in names)), "")
    return project if re.fullmatch(_PROJECT.pattern, project) else None


def _places(fields: Fields, default_places: DefaultPlaces) -> list[Place]:
    """A missing project is no error here, so that stop still cleans the other back ends."""
    names = PROJECTS.read(fields) or [default_places.get(GCE, NO_PROJECT)]
    return [Place(GCE, name) for name in names]


def _sources(fields: Fields, default_places: DefaultPlaces) -> list[Source]:
    places = _places(fields, default_places)
    if places[0].name == NO_PROJECT:
        raise fields.error(
            PROJECTS.name,
            "is missing, and GOOGLE_CLOUD_PROJECT names none",
            f"Give {_PROJECT.described}",
        )
    types, accelerator = TYPES.read(fields), ACCELERATOR.read(fields)
    reservations = RESERVATIONS.read(fields)
    if not (types or accelerator or reservations or common_keys.GPU.read(fields)):
        raise fields.error(
            TYPES.name,
            "is missing, so there is nothing to launch",
            f"Give {_TYPE.described}, or a 'gpu'",
        )
    return [
        GceSource(
            place=place,
            **common_keys.read_common(fields),
            types=types,
            zones=ZONES.read(fields) or _DEFAULT_ZONES,
            image=IMAGE.read(fields) or "",
            disk_gb=DISK.read(fields),
            markets=FLEX_START.read(fields),
            reservations=reservations,
            public_ip=PUBLIC_IP.read(fields),
            accelerator=accelerator,
            subnets=SUBNETS.read(fields),
            service_account=ACCOUNT.read(fields),
        )
        for place in places
    ]


def _not_inherited(item: Fields, entry: Fields, default_places: DefaultPlaces) -> set[str]:
    """An accelerator goes with the entry's own types."""
    built_in = not all(name.startswith("n1-") for name in TYPES.read(item))
    return {ACCELERATOR.name} if built_in else set()


def _read_endpoint(inputs: Fields, environ: Mapping[str, str]) -> str | None:
    """Google's library finds its own credentials. This is the address of a stand-in."""
    return read_url(environ, "PROVISIONER_GCE_ENDPOINT")


def _open(wiring: Wiring) -> Backend:
    from provisioner.backends.gce.backend import GceBackend

    extras.install("gcp")
    return GceBackend(wiring.settings.logins[GCE], wiring.clock, wiring.log)


KIND = BackendKind(
    name=GCE,
    title="Compute Engine",
    open=_open,
    has_own_mailbox=True,
    read_login=_read_endpoint,
    keys=keys_in(globals()),
    launch_keys=(TYPES, ACCELERATOR, RESERVATIONS),
    gpu_keys=(TYPES, ACCELERATOR, RESERVATIONS),
    read_sources=_sources,
    not_inherited=_not_inherited,
    place_key=PROJECTS,
    zone_key=ZONES,
    read_places=_places,
    read_default_place=_project_in,
    id_pattern="provisioner-[0-9a-z-]{1,51}",
)
