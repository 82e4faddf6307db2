"""What an entry asks of EC2."""

from dataclasses import dataclass

from provisioner.backends.ec2 import instance_types
from provisioner.model import Market, Offer, Source
from provisioner.model.gpu import AnyGpu

EC2 = "ec2"


@dataclass(frozen=True)
class Disk:
    size_gib: int | None  # None keeps the image's size.
    device: str | None = None  # None means the image's root device.
    volume_type: str | None = None
    throughput: int | None = None  # This is in MiB/s.
    iops: int | None = None


@dataclass(frozen=True, kw_only=True)
class Ec2Source(Source):
    image: str = ""  # If this is empty, AWS's Deep Learning image is used.
    markets: tuple[Market, ...] = (Market.SPOT, Market.ON_DEMAND)
    disk: Disk | None = None
    subnets: tuple[str, ...] = ()
    security_groups: tuple[str, ...] = ()
    instance_profile: str | None = None
    reservations: tuple[str, ...] = ()
    # These two are EC2's own JSON. They are kept as text so that a source can be hashed.
    block_devices: str = "[]"
    metadata_options: str = "{}"
    public_ip: bool | None = None  # None leaves the choice to the subnet.

    @property
    def has_own_disk(self) -> bool:
        return self.disk is not None or self.block_devices != "[]"

    @property
    def identity_key(self) -> str | None:
        return "aws-instance-profile" if self.instance_profile else None

    @property
    def provider(self) -> str:
        return "ec2"

    def cards_of(self, machine_type: str) -> AnyGpu | None:
        if (vendor := instance_types.gpu_vendor(machine_type)) is None:
            return None
        is_undriven = not self.image and instance_types.default_lacks_driver(machine_type)
        return AnyGpu((vendor,), driver_may_be_unused=is_undriven)

    def way_out(self, offer: Offer) -> object:
        # The script counts, since it may set a proxy.
        script = self.pre_runner_script
        return (self.place, offer.subnet, self.security_groups, self.public_ip, script)
