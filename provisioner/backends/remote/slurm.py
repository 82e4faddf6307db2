"""The back end for a Slurm cluster, which is reached through its login node."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from provisioner.backends.kind import Wiring
from provisioner.backends.remote import records
from provisioner.backends.remote.base import RemoteBackend
from provisioner.backends.remote.cluster import Cluster, read_cluster
from provisioner.backends.remote.sbatch_options import excluding
from provisioner.backends.remote.slurm_offers import DEFAULT_PARTITION, offers_in, plain_offer
from provisioner.backends.remote.source import SlurmSource
from provisioner.backends.remote.ssh import ssh_command
from provisioner.backends.remote.transport import Transport
from provisioner.backends.remote.work import HERE, Refused
from provisioner.boot.render import quote
from provisioner.errors import Denied, NoOffers, ProvisionerError
from provisioner.model import Alike, Check, CheckStatus, Machine, Offer, Refusal
from provisioner.model.lease import Lease
from provisioner.model.remote import Allocation

_CHECK = "Check 'slurm-partition', 'slurm-gres', 'slurm-account' and 'slurm-options'."
_LOWER_THE_TIME = "Lower 'max-lifetime' to the partition's limit."
_LIST_ANOTHER = "List another partition in 'slurm-partition'."
# No wait in the queue would end these pending reasons. Each has its remedy. InvalidAccount is not
# among them, since some versions show it for good jobs, and sbatch refuses a bad account at once.
_HOPELESS = (
    ("PartitionTimeLimit|.*WallDuration.*PerJob.*", _LOWER_THE_TIME),
    ("PartitionDown|PartitionInactive", _LIST_ANOTHER),
    ("PartitionConfig", f"Check that the partition allows 'max-lifetime'. {_CHECK}"),
    (".*Per(Job|Node).*|MaxMemPerLimit|QOSMin.*|.*NotAllowed", _CHECK),
    ("PartitionNodeLimit|BadConstraints|InvalidQOS|ReservationDeleted", _CHECK),
    ("JobHeld.*|.* held", "Ask the cluster's administrator why jobs are held."),
)
# These refusals may be of the CPUs and memory that we added to what the user asked for.
_OF_THE_SHARE = re.compile(
    r"(?i)cpu|mem|billing|node configuration|generic resource|policy|PartitionConfig|BadConstraints"
)


class SlurmBackend(RemoteBackend[SlurmSource]):
    scripts = (HERE / "leases.sh", HERE / "slurm.sh")
    folder_key = "slurm-dir"
    looks_for_work_every_s = 60  # Each look is a call to the cluster's controller.

    def __init__(self, transport: Transport, wiring: Wiring) -> None:
        super().__init__(transport, wiring)
        self._sent: dict[Offer[SlurmSource], Offer[SlurmSource]] = {}  # These replace the offers.

    def offers(self, source: SlurmSource) -> Sequence[Offer[SlurmSource]]:
        """Returns an offer for each partition, and for each type of GPU in it that may fit.

        Given a list of partitions, Slurm would take whichever starts first.
        """
        names = source.partitions or (DEFAULT_PARTITION,)
        try:
            cluster = self._describe(source)
        except ProvisionerError:  # The launch asks again, and says what is wrong.
            return [plain_offer(source, name) for name in names]
        offers: list[Offer[SlurmSource]] = []
        lacks: list[NoOffers] = []
        for name in names:
            try:
                offers += offers_in(cluster, source, name, self._log.warn)
            except NoOffers as lack:
                lacks.append(lack)
        if not offers:
            raise NoOffers(" ".join(lack.cause for lack in lacks), lacks[0].remedy)
        for problem in lacks:
            self._log.warn(str(problem))
        return offers

    def as_sent(self, offer: Offer[SlurmSource]) -> Offer[SlurmSource]:
        return self._sent.get(replace(offer, not_on=()), offer)

    def reserve(
        self, offer: Offer[SlurmSource], lease: Lease, *, for_command: bool
    ) -> Machine | Refusal:
        try:
            if not self.as_sent(offer).source.is_planned:
                cluster, name = self._describe(offer.source), offer.machine_type
                planned = offers_in(cluster, offer.source, name, self._log.warn)[0]
                self._sent[replace(offer, not_on=())] = planned
            sent = self.as_sent(offer)
            options = excluding(_options(sent), offer.not_on)
            return self._reserve(sent, lease, for_command, *options)[1]
        except NoOffers as lack:
            return self._refusal(offer, lack.cause, lack.remedy, permanent=True)
        except Denied as error:
            return self._shut_out(offer, error)
        except Refused as error:
            if "sbatch: " not in str(error):
                return self._shut_out(offer, error)
            return self._refusal(offer, str(error), _CHECK, permanent="Submit" not in str(error))

    def allocation(self, machine: Machine, offer: Offer[SlurmSource]) -> Allocation | Refusal:
        answer = self._text(machine.place, "allocation", machine.handle).splitlines()[0]
        state, reason, *rest = answer.split("\t")
        if state == "ready":
            return Allocation(processor=reason, node=rest[0], resources=_granted(rest[-1]))
        if state == "GONE" or records.is_over(state):
            remedy = "Check that the nodes can write 'slurm-dir', by default in the home folder."
            cause = f"The job ended before it was used ({state}, {reason})."
            return self._refusal(offer, cause, remedy, permanent=False)
        if state != "PENDING":
            return Allocation(waiting="starting", granted=True)
        for pattern, remedy in _HOPELESS:
            if re.fullmatch(pattern, reason):
                cause = f"The job would stay pending ({reason})."
                return self._refusal(offer, cause, remedy, permanent="Down" not in reason)
        remedy = "Raise 'slurm-queue-wait', or list more partitions or a 'fallback'."
        return Allocation(waiting=reason, remedy=remedy)

    def removal_command(self, machine: Machine) -> str:
        return f"{ssh_command(machine.place.name)} scancel --name={machine.handle}"

    def _describe(self, source: SlurmSource) -> Cluster:
        wanted = f"WANTED={quote(' '.join(source.partitions))}"
        return read_cluster(self._text(source.place, "describe", given=wanted, attempts=1))

    def _refusal(
        self, offer: Offer[SlurmSource], reason: str, remedy: str, *, permanent: bool
    ) -> Refusal:
        sent = self.as_sent(offer)
        # The same job was accepted before, so now it is the other nodes that are lacking.
        if offer.not_on:
            reason = (
                f"It has no node to use but {', '.join(offer.not_on)}, whose GPUs failed. {reason}"
            )
            remedy = "Check 'gpu', and tell the cluster's administrator of that failure."
        is_of_the_share = permanent and not offer.not_on and _may_be_of_the_share(sent, reason)
        if is_of_the_share:
            self._sent[offer] = _without_share(sent)
            self._log.warn(
                f"{offer} does not allow {' '.join(sent.source.share)}, so the job asks only for "
                "its GPUs. Set 'min-cpus' and 'min-memory' to what the site allows."
            )
        return Refusal(
            reason=reason,
            remedy=remedy,
            permanent=permanent,
            rules_out=Alike.only(offer),
            instead=offer if is_of_the_share else None,
        )

    def _check_offers(self, source: SlurmSource) -> list[Check]:
        cluster, checks = self._describe(source), []
        for name in source.partitions or (DEFAULT_PARTITION,):
            checks += self._check_partition(cluster, source, name)
        if any(check.status is CheckStatus.OK for check in checks):
            return checks
        return [replace(check, status=CheckStatus.FAILED) for check in checks]

    def _check_partition(self, cluster: Cluster, source: SlurmSource, name: str) -> list[Check]:
        """Returns a warning for each obstacle. sbatch's own test passes some that never start."""
        title, warnings = f"partition {name}", list[str]()

        def obstacle(cause: str, fix: str) -> Check:
            return Check(title, CheckStatus.WARNING, cause, fix)

        is_default = name == DEFAULT_PARTITION
        partition = cluster.default_partition if is_default else cluster.partitions.get(name)
        if partition and not partition.is_up:
            return [obstacle("it is not up, so no job would start", _LIST_ANOTHER)]
        try:
            offers = offers_in(cluster, source, name, warnings.append)
        except NoOffers as lack:
            return [obstacle(lack.cause, lack.remedy)]
        checks = [obstacle(text, "Set 'max-lifetime' to that, or less.") for text in warnings]
        for offer in offers:
            if offer.source.doubt and not any(o.startswith(("--q", "-q")) for o in source.options):
                checks.append(obstacle(offer.source.doubt, _LOWER_THE_TIME))
                continue
            refused = self._try(offer)
            if refused and _may_be_of_the_share(offer, refused):
                refused = self._try(offer := _without_share(offer))
            accepted = f"Slurm would accept the job ({' '.join(_options(offer))})"
            checks.append(
                obstacle(refused, _CHECK) if refused else Check(title, CheckStatus.OK, accepted)
            )
        return checks

    def _try(self, offer: Offer[SlurmSource]) -> str:
        """Returns why Slurm would refuse the job, or nothing."""
        try:
            self._text(offer.place, "try", *_options(offer))
        except Refused as error:
            return str(error)
        return ""


def _options(offer: Offer[SlurmSource]) -> list[str]:
    source, partition = offer.source, offer.machine_type
    values = {
        "partition": partition != DEFAULT_PARTITION and partition,
        "gres": source.gres,
        "cpus-per-task": source.size.vcpus,
        "mem": source.size.memory_gb and f"{source.size.memory_gb}G",
        "account": source.account,
        "time": math.ceil(source.limits.lifetime_s / 60),
    }
    own = [f"--{name}={value}" for name, value in values.items() if value]
    return [*source.options, *source.share, *own]


def _may_be_of_the_share(offer: Offer[SlurmSource], reason: str) -> bool:
    return bool(offer.source.share and not offer.source.doubt and _OF_THE_SHARE.search(reason))


def _without_share(offer: Offer[SlurmSource]) -> Offer[SlurmSource]:
    return replace(offer, source=replace(offer.source, share=()))


def _granted(resources: str) -> str:
    """Puts Slurm's list, such as cpu=8,mem=32G,node=1, into words."""
    had = dict(re.findall(r"([\w/]+)=([\w.]+)", resources))
    words = {"cpu": "CPUs", "mem": "of memory", "gres/gpu": "GPUs"}
    return ", ".join(f"{had[name]} {unit}" for name, unit in words.items() if name in had)
