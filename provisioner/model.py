"""What is asked for, what can be tried, and what a launch made."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum

from provisioner.errors import Forbidden, NoAnswer
from provisioner.gpu import Gpu
from provisioner.lease import Lease, Shard

EC2 = "ec2"
GCE = "gce"
SLURM = "slurm"
HOST = "host"
# Stands for a Google project that nothing names, as when the login step has failed.
NO_PROJECT = "(no project)"
# The key by which an entry names a place of each back end.
PLACE_KEYS = {EC2: "aws-region", GCE: "gcp-project", SLURM: "slurm-host", HOST: "ssh-host"}


@dataclass(frozen=True, order=True)
class Place:
    """Where machines can be listed: an EC2 region, a Google project or an SSH host."""

    backend: str
    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Area:
    """Where to look: the places named and, if so asked, all others."""

    places: tuple[Place, ...]
    everywhere: bool = False
    assumed: tuple[Place, ...] = ()  # Those of the places that are only there by default.

    def closed_places(
        self, errors: Mapping[Place, Exception], searched: Collection[Place]
    ) -> list[Place]:
        """The places that a search of everywhere may leave out without failing.

        Many organizations deny the regions that they do not use, and nothing of ours can run
        there. A denial still counts in a place that was named, or if no region answered at all.
        """
        named = set(self.places).difference(self.assumed)
        answering = {place.backend for place in searched} if self.everywhere else set()
        return [
            place
            for place, error in errors.items()
            if isinstance(error, Forbidden) and place not in named and place.backend in answering
        ]


class Market(Enum):
    SPOT = "spot"
    ON_DEMAND = "on-demand"
    CAPACITY_BLOCK = "capacity-block"
    INTERRUPTIBLE = "interruptible"  # A reservation that its owner may take back.
    OWN = "own"  # a host or a cluster


@dataclass(frozen=True)
class Rate:
    burst: int
    per_second: float


@dataclass(frozen=True, kw_only=True)
class Limits:
    lifetime_s: int = 6 * 3600
    boot_s: int = 600
    idle_s: int = 3600  # 0: no limit
    bare_metal_boot_s: int = 1800  # Bare metal can take 20 minutes to reach our first boot step.

    def boot_s_of(self, machine_type: str) -> int:
        return self.bare_metal_boot_s if re.search(r"[.-]metal\b", machine_type) else self.boot_s


@dataclass(frozen=True, kw_only=True)
class Setup:
    """How the runner is run on a machine."""

    user: str = ""  # by name; else user 1001
    runner_dir: str = ""  # a runner that the image has, used whatever its version
    packages: tuple[str, ...] = ()
    follows_cd: bool = False  # the runner goes where the pre-runner script ends
    as_service: bool = False
    verbose: bool = False


@dataclass(frozen=True, kw_only=True)
class Source:
    """One way to get machines: an entry, or one of its fallback items."""

    place: Place
    limits: Limits = Limits()
    setup: Setup = Setup()
    pre_runner_script: str = field(default="", repr=False)
    tags: tuple[tuple[str, str], ...] = ()
    gpu: Gpu | None = None
    max_hourly_price: float | None = None  # in US dollars
    types: tuple[str, ...] = ()  # none: those that have the GPU
    queue_wait_s: int = 0  # for each offer, where there is a queue

    @property
    def names_gpu_and_types(self) -> bool:
        """If so, the two can contradict each other."""
        return self.gpu is not None and bool(self.types)

    @property
    def may_install_a_driver(self) -> bool:
        return bool(self.pre_runner_script or self.setup.packages)

    def way_out(self, offer: "Offer") -> object | None:
        """A value that is equal for offers whose machines reach the internet in the same way.

        None means that the machines are not made in a network of the user's choice.
        """
        return None


@dataclass(frozen=True)
class Disk:
    size_gib: int | None  # None: the image's
    device: str | None = None  # None: the image's root device
    volume_type: str | None = None


@dataclass(frozen=True, kw_only=True)
class Ec2Source(Source):
    image: str = ""  # none: AWS's Deep Learning image
    markets: tuple[Market, ...] = (Market.SPOT, Market.ON_DEMAND)
    disk: Disk | None = None
    subnets: tuple[str, ...] = ()
    security_groups: tuple[str, ...] = ()
    instance_profile: str | None = None
    reservations: tuple[str, ...] = ()
    # In EC2's own JSON, and as text so that a source can be hashed.
    block_devices: str = "[]"
    metadata_options: str = "{}"
    public_ip: bool | None = None  # None leaves it to the subnet.

    def way_out(self, offer: "Offer") -> object:
        # The script counts, since it may set a proxy.
        script = self.pre_runner_script
        return (self.place, offer.subnet, self.security_groups, self.public_ip, script)


@dataclass(frozen=True, kw_only=True)
class GceSource(Source):
    zones: tuple[str, ...]
    image: str = ""  # none: Google's Deep Learning image
    markets: tuple[Market, ...] = (Market.ON_DEMAND,)
    disk_gb: int | None = None
    accelerator: tuple[str, int] | None = None
    subnets: tuple[str, ...] = ()
    service_account: str | None = None

    def way_out(self, offer: "Offer") -> object:
        # Each region has a subnet of that name, and its own Cloud NAT.
        region = (offer.zone or "").rpartition("-")[0]
        return (self.place, region, offer.subnet, self.pre_runner_script)


@dataclass(frozen=True, kw_only=True)
class RemoteSource(Source):
    folder: str = "~/.provisioner"  # holds one folder for each lease


@dataclass(frozen=True, kw_only=True)
class SlurmSource(RemoteSource):
    partitions: tuple[str, ...] = ()
    gres: str | None = None
    account: str | None = None
    options: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Request:
    labels: tuple[str, ...]
    sources: tuple[Source, ...]
    count: int = 1
    one_job: bool = True
    wait_s: int = 0  # for capacity
    common_labels: bool = True  # self-hosted, the system and the architecture are added
    shard: Shard | None = None  # if so, its label is the only one that is registered

    @property
    def label(self) -> str:
        """The label that goes into the lease, and by which stop selects."""
        return self.labels[0]

    @property
    def mark(self) -> str:
        """How the random part of its runners' names begins."""
        return self.shard.mark if self.shard else ""

    @property
    def name(self) -> str:
        """The label that a job asks for."""
        return str(self.shard or self.label)


@dataclass(frozen=True)
class Order:
    """All that one start is asked for."""

    requests: list[Request]
    matrix: str = ""  # as JSON, with the labels of the shards


def _own(place: Place, partition: str) -> str:
    return f"partition {partition} of {place}" if place.backend == SLURM else f"host {place}"


@dataclass(frozen=True, kw_only=True)
class Offer:
    source: Source
    machine_type: str
    market: Market
    architecture: str  # in GitHub's spelling: x64 or arm64
    zone: str | None = None
    subnet: str | None = None
    reservation: str | None = None
    placement_group: str | None = None  # The one that the reservation is in.

    @property
    def boot_s(self) -> int:
        return self.source.limits.boot_s_of(self.machine_type)

    @property
    def place(self) -> Place:
        return self.source.place

    @property
    def where(self) -> str:
        return self.reservation or self.zone or self.subnet or self.place.name

    def __str__(self) -> str:
        if self.market is Market.OWN:
            return _own(self.place, self.machine_type)
        named = ", ".join(filter(None, (self.subnet, self.reservation)))
        where = f"{self.zone or self.place}{f' ({named})' if named else ''}"
        return f"{self.machine_type} {self.market.value} in {where}"


@dataclass(frozen=True, kw_only=True)
class Quota:
    """A limit that refused a launch, and that other machines may be using up."""

    used_by: Callable[["Machine"], int]  # Gives 0 for a machine that does not draw on it.
    need: int = 1  # How much of it the refused machine would have used.
    limit: int | None = None  # None if it is not known.


@dataclass(frozen=True, kw_only=True)
class Refusal:
    reason: str
    remedy: str
    permanent: bool  # waiting would not change the answer
    rules_out: Callable[[Offer], bool]
    brief: str = ""  # in place of the reason, in a table
    vcpus: int = 0  # of one machine, where a quota refused them
    quota: Quota | None = None


@dataclass(frozen=True, kw_only=True)
class Payload:
    lease: Lease
    script: str = field(repr=False)
    token: str  # sending the same payload again must not make a second machine


class State(Enum):
    PENDING = "pending"
    RUNNING = "running"
    STOPPED = "stopped"
    ENDED = "ended"


class Ending(Enum):
    """Why a machine went."""

    ASKED = "asked"
    POWERED_OFF = "powered off"
    PREEMPTED = "preempted"
    DEADLINE = "deadline"
    FAULT = "fault"


@dataclass(frozen=True, kw_only=True)
class Machine:
    id: str
    place: Place
    state: State
    lease: Lease | None
    machine_type: str
    market: Market
    zone: str
    launched_at: float
    state_reason: str = ""
    ending: Ending | None = None
    ended_at: float | None = None  # where the provider says
    lease_problem: str = ""  # why lease is None
    handle: str = ""  # what its back end knows it by, where that is not the id
    holds_results: bool = False  # of a command, to be fetched before it is removed
    shutting_down: bool = False  # It can do no more work, but it still holds its quota.

    def __str__(self) -> str:
        if self.market is Market.OWN:
            return f"{self.id} ({_own(self.place, self.machine_type)})"
        return f"{self.id} ({self.machine_type} {self.market.value} in {self.zone})"


class PartlyListed(NoAnswer):
    """A part of a place could not be reached. What the rest holds can still be ended."""

    def __init__(self, message: str, machines: list[Machine]) -> None:
        super().__init__(message)
        self.machines = machines


def listed_despite(error: Exception) -> list[Machine]:
    """What a search that failed did find."""
    return error.machines if isinstance(error, PartlyListed) else []


@dataclass(frozen=True)
class Failure:
    """A machine that could not be ended."""

    machine: Machine
    reason: str


class Status(Enum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    NOT_CHECKED = "not checked"


@dataclass(frozen=True)
class Check:
    """One line of the doctor's report."""

    name: str
    status: Status
    detail: str
    fix: str = ""


@dataclass(frozen=True, kw_only=True)
class CommitStatus:
    sha: str
    context: str
    state: str
    description: str


@dataclass(frozen=True, kw_only=True)
class Download:
    """A runner archive and the checksum that it must have."""

    url: str
    sha256: str
    token: str = field(default="", repr=False)


Downloads = Mapping[str, Download]  # by architecture
