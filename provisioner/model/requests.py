"""What the user asks for: kinds of runner, and the ways in which each may get a machine."""

from __future__ import annotations

import hashlib
import re
from dataclasses import astuple, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from provisioner.model.defaults import FOR_AN_ENTRY
from provisioner.model.gpu import AnyGpu, Gpu, Size
from provisioner.model.lease import SERVED_MARK, Run, Shard, entry_name, names_the_run
from provisioner.model.places import Place

if TYPE_CHECKING:
    from provisioner.model.offers import Offer


@dataclass(frozen=True, kw_only=True)
class Limits:
    """These say how long a machine may live, take to boot, and wait for a job."""

    lifetime_s: int = FOR_AN_ENTRY.lifetime_s
    is_lifetime_chosen: bool = False  # Otherwise a cluster's own limit may lower it.
    boot_s: int = FOR_AN_ENTRY.boot_s
    idle_s: int = FOR_AN_ENTRY.idle_s
    bare_metal_boot_s: int = FOR_AN_ENTRY.bare_metal_boot_s
    keep_warm_s: int = FOR_AN_ENTRY.keep_warm_s  # A shared machine lives this long with no runner.
    hold_s: int = 0  # The machine is kept for this long after its job has failed.

    def boot_s_of(self, machine_type: str) -> int:
        return self.bare_metal_boot_s if re.search(r"[.-]metal\b", machine_type) else self.boot_s


@dataclass(frozen=True, kw_only=True)
class RunnerSetup:
    """This says how the runner program is run on a machine."""

    user: str = ""  # If no user is named, jobs run as user 1001.
    runner_dir: str = ""  # The image has a runner here, which is used whatever its version.
    packages: tuple[str, ...] = ()
    follows_cd: bool = False  # The runner goes into the folder where the pre-runner script ends.
    as_service: bool = False
    verbose: bool = False


@dataclass(frozen=True, kw_only=True)
class Source:
    """A source is one way to get machines: an entry itself, or one of its fallback items.

    Each back end has a subclass that adds the values of its own keys.
    """

    place: Place
    limits: Limits = Limits()
    setup: RunnerSetup = RunnerSetup()
    pre_runner_script: str = field(default="", repr=False)
    # These three need root, so they apply only to a cloud machine.
    runner_sudo: bool = False
    local_disk: bool | None = None  # None is "auto".
    docker_pull: tuple[str, ...] = ()
    gpu_report: bool | None = None  # None means that there is a report if a GPU is named.
    is_shared: bool = False
    cache: tuple[
        str, ...
    ] = ()  # These folders are restored during the boot, and saved after a job.
    tags: tuple[tuple[str, str], ...] = ()
    gpu: Gpu | None = None
    size: Size = field(default_factory=Size)
    max_hourly_price: float | None = None  # This is in US dollars.
    max_cost: float | None = None  # One machine may cost this many US dollars in its whole life.
    types: tuple[str, ...] = ()  # If this is empty, the types that have the GPU are chosen.
    queue_wait_s: int = 0  # Where there is a queue, each offer may wait in it for this long.
    is_only_priced: bool = False  # Its offers are shown to a person, and none is launched.
    # Each pair is one of our keys, and the input by which this user sets the same thing.
    input_names: tuple[tuple[str, str], ...] = field(default=(), compare=False, repr=False)

    @property
    def is_checked_first(self) -> bool:
        """Returns whether its offers are read before any launch, since that can show a mistake."""
        # Types and a need can contradict each other.
        return bool(self.types and (self.gpu or self.size))

    @property
    def accepts_spare_gpus(self) -> bool:
        """Returns whether a machine with many more GPUs than were asked for may be chosen."""
        return self.is_only_priced or self.max_hourly_price is not None or self.max_cost is not None

    @property
    def identity_key(self) -> str | None:
        """Returns the key that gives its machines cloud credentials, if that is set."""
        return None

    @property
    def may_install_a_driver(self) -> bool:
        return bool(self.pre_runner_script or self.setup.packages)

    @property
    def has_gpu_report(self) -> bool:
        # A runner that is a service gets none of our hooks.
        is_wanted = self.gpu is not None if self.gpu_report is None else self.gpu_report
        return is_wanted and not self.setup.as_service

    @property
    def uses_local_disk(self) -> bool:
        return not self.has_own_disk if self.local_disk is None else self.local_disk

    @property
    def has_own_disk(self) -> bool:
        """Returns whether the user said anything about the machine's disks."""
        return False

    @property
    def is_of_unknown_size(self) -> bool:
        """Returns whether only the machine itself can say if it is large enough."""
        return False

    @property
    def is_a_container(self) -> bool:
        return False

    @property
    def may_lack_docker(self) -> bool:
        """Returns whether the image is our own choice, and not known to have Docker."""
        return False

    @property
    def longest_queueing_s(self) -> int:
        """Returns how long one walk through this source's offers can spend in queues."""
        return self.queue_wait_s

    @property
    def provider(self) -> str | None:
        """Returns the name of the boot scripts' parts that ask this cloud's metadata service."""
        return None

    def gate_for(self, machine_type: str) -> Gpu | AnyGpu | None:
        """Returns what a machine of this type must show before it gets any work."""
        return self.gpu or self.cards_of(machine_type)

    def cards_of(self, machine_type: str) -> AnyGpu | None:
        """Returns None if the type is known to have no GPU."""
        return None

    def way_out(self, offer: Offer[Any]) -> object | None:
        """Returns a value that is equal for offers that reach the internet in the same way.

        None means that the machines are not made in a network of the user's choice.
        """
        return None

    def name_of(self, key: str) -> str:
        """Returns the name by which this user knows one of our keys."""
        return dict(self.input_names).get(key, key)

    def in_users_words(self, sentence: str) -> str:
        """Replaces our keys in one of our own sentences with the inputs that this user knows.

        Never pass it a provider's message or a console, since those must stay as they are.
        """
        for key, name in self.input_names:
            sentence = sentence.replace(f"'{key}'", f"'{name}'")
        return sentence


@dataclass(frozen=True, kw_only=True)
class ServedJob:
    """This is the queued job for which serve launches a machine."""

    run: Run
    labels: tuple[str, ...]  # The runner gets exactly these.
    workflow: str = ""
    own_branch: str = ""  # A push to this branch, or a schedule, caused its run.

    @property
    def architecture(self) -> str | None:
        return next((a for a in ("x64", "arm64") if a in map(str.lower, self.labels)), None)

    @property
    def has_run_id(self) -> bool:
        """Returns whether its labels keep the jobs of other runs off its runner."""
        return names_the_run(self.labels, self.run.id)


@dataclass(frozen=True, kw_only=True)
class Request:
    """A request asks for some runners of one kind. It comes from one entry, or from one shard."""

    labels: tuple[str, ...]
    sources: tuple[Source, ...]
    count: int = 1
    one_job: bool = True
    wait_s: int = 0  # Start keeps trying for this long while there is no capacity.
    common_labels: bool = True  # The runner also gets self-hosted, Linux and its architecture.
    shard: Shard | None = None  # A shard's own label is the only one that its runner gets.
    cheapest_first: bool = False  # Otherwise the offers are tried as they are listed.
    allow_forks: bool = False
    avoids_spot: bool = False  # Spot is tried last, since a loss would cost more than it saves.
    # The rest are for serve.
    max_machines: int = FOR_AN_ENTRY.max_machines
    # Only these may use it. Each is in lower case, with or without its owner.
    repositories: tuple[str, ...] = ()
    job: ServedJob | None = None

    def is_open_to(self, repository: str) -> bool:
        names = {repository.lower(), repository.lower().partition("/")[2]}
        return not self.repositories or not names.isdisjoint(self.repositories)

    def new_runner_name(self, run: Run) -> str:
        """Returns a name for one of its runners. The run is that of this process."""
        if self.job:
            return self.job.run.new_runner_name(SERVED_MARK)
        return run.new_runner_name(self.mark)

    def entry_name(self, run: Run) -> str:
        return entry_name(self.label, run)

    @property
    def may_share(self) -> bool:
        return any(source.is_shared for source in self.sources)

    @cached_property
    def scope(self) -> str:
        """Returns a word that is equal for the requests whose jobs may share a machine."""
        job = self.job
        entry = (self.labels, job and job.architecture, list(map(astuple, self.sources)))
        digest = hashlib.sha256(ascii(entry).encode()).hexdigest()[:12]
        return f"{digest}-{job.run.id}" if job and job.has_run_id else digest

    @property
    def label(self) -> str:
        """Returns the label that goes into the lease, and by which stop selects."""
        return self.labels[0]

    @property
    def mark(self) -> str:
        """Returns how the random part of its runners' names begins."""
        return self.shard.mark if self.shard else ""

    @property
    def name(self) -> str:
        """Returns the label that a job asks for."""
        return str(self.shard or self.label)


@dataclass(frozen=True)
class StartRequests:
    """This is everything that one start is asked for."""

    requests: list[Request]
    matrix: str = ""  # This is test-matrix as JSON, with each shard's own label in it.


@dataclass(frozen=True, kw_only=True)
class ServeOptions:
    entries: tuple[Request, ...]
    workflows: tuple[str, ...] = ()  # With none, serve is the companion of its own run.
    forever: bool = False
    mirror_result: bool = True
    woken_by: str | None = None  # This run's event started a dispatcher.
