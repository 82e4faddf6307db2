"""What an entry asks of Compute Engine."""

import re
from dataclasses import dataclass

from provisioner.model import Market, Offer, Source
from provisioner.model.gpu import AnyGpu

GCE = "gce"
# This stands for a project that nothing names, as happens when the login step has failed.
NO_PROJECT = "(no project)"

# The default image's driver is not known to support these.
OLDER_THAN_TURING = ("-v100", "-p100", "-p4")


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
    def provider(self) -> str:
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
        region = offer.region_of_zone
        return (self.place, region, offer.subnet, self.public_ip, self.pre_runner_script)
