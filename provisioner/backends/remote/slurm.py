"""The back end for a Slurm cluster, which is reached through its login node."""

import math
import re
from collections.abc import Sequence

from provisioner.backends.remote import records
from provisioner.backends.remote.base import Refused, RemoteBackend
from provisioner.backends.remote.declaration import SlurmSource
from provisioner.backends.remote.ssh import SshDenied, ssh_command
from provisioner.model import Alike, Check, CheckStatus, Machine, Market, Offer, Refusal
from provisioner.model.gpu import Gpu
from provisioner.model.lease import Lease
from provisioner.model.remote import Allocation

_DEFAULT = "(default)"
_CHECK = "Check 'slurm-partition', 'slurm-gres', 'slurm-account' and 'slurm-options'."
# No wait in the queue would end these pending reasons. Each has its remedy.
_HOPELESS = (
    (
        "PartitionTimeLimit|.*WallDuration.*PerJob.*",
        "Lower 'max-lifetime' to the partition's limit.",
    ),
    ("PartitionDown|PartitionInactive", "List another partition in 'slurm-partition'."),
    ("PartitionConfig", f"Check that the partition allows 'max-lifetime'. {_CHECK}"),
    ("PartitionNodeLimit|BadConstraints|Invalid(Account|QOS)|.*PerJob.*", _CHECK),
    ("JobHeld.*|.* held", "Ask the cluster's administrator why jobs are held."),
)


class SlurmBackend(RemoteBackend[SlurmSource]):
    script = "slurm.sh"
    folder_key = "slurm-dir"

    def offers(self, source: SlurmSource) -> Sequence[Offer[SlurmSource]]:
        """Returns one offer for each partition.

        Given a list, Slurm would take whichever starts first.
        """
        return [
            Offer(source=source, machine_type=partition, market=Market.OWN, architecture="x64")
            for partition in source.partitions or (_DEFAULT,)
        ]

    def reserve(
        self, offer: Offer[SlurmSource], lease: Lease, *, for_command: bool
    ) -> Machine | Refusal:
        try:
            return self._reserve(offer, lease, for_command, *self._options(offer))[1]
        except SshDenied as error:
            return self._shut_out(offer, error)
        except Refused as error:
            if "sbatch: " not in str(error):
                return self._shut_out(offer, error)
            return _refusal(offer, str(error), _CHECK, permanent="Submit" not in str(error))

    def allocation(self, machine: Machine, offer: Offer) -> Allocation | Refusal:
        answer = self._text(machine.place, "allocation", machine.handle).splitlines()[0]
        state, reason, *node = answer.split("\t")
        if state == "ready":
            return Allocation(processor=reason, node=node[0])
        if state == "GONE" or records.is_over(state):
            remedy = "Check that the nodes can write 'slurm-dir', by default in the home folder."
            return _refusal(
                offer, f"The job ended before it was used ({state}, {reason}).", remedy, False
            )
        if state != "PENDING":
            return Allocation(waiting="starting", granted=True)
        for pattern, remedy in _HOPELESS:
            if re.fullmatch(pattern, reason):
                return _refusal(
                    offer, f"The job would stay pending ({reason}).", remedy, "Down" not in reason
                )
        return Allocation(waiting=reason)

    def removal_command(self, machine: Machine) -> str:
        return f"{ssh_command(machine.place.name)} scancel --name={machine.handle}"

    def _options(self, offer: Offer[SlurmSource]) -> list[str]:
        source = offer.source
        partition = [] if offer.machine_type == _DEFAULT else [f"--partition={offer.machine_type}"]
        options = [*source.options, *partition]
        if gres := source.gres or (source.gpu and self._gres(offer, source.gpu, partition)):
            options.append(f"--gres={gres}")
        options += _size_options(source)
        if source.account:
            options.append(f"--account={source.account}")
        return [*options, f"--time={math.ceil(source.limits.lifetime_s / 60)}"]

    def _gres(self, offer: Offer, gpu: Gpu, partition: list[str]) -> str:
        """Returns the GPUs to ask Slurm for. Each site has its own names for the types, or none."""
        listed = self._text(offer.place, "resources", *partition, attempts=1)
        types = sorted(set(re.findall(r"\bgpu:([A-Za-z][\w.-]*):[0-9]", listed)), key=len)
        # A slice is named like a100_3g.20gb.
        whole = (name for name in types if not re.search(r"[0-9]g\.", name))
        fitting = (name for name in whole if set(gpu.words) <= set(Gpu.named(name).words))
        return ":".join(filter(None, ("gpu", next(fitting, None), str(gpu.count))))

    def _check_offers(self, source: SlurmSource) -> list[Check]:
        refusals: dict[str, str | None] = {}
        for offer in self.offers(source):
            try:
                self._text(offer.place, "try", *self._options(offer))
                refusals[offer.machine_type] = None
            except Refused as error:
                refusals[offer.machine_type] = str(error)
        lack = CheckStatus.FAILED if all(refusals.values()) else CheckStatus.WARNING
        return [
            Check(f"partition {name}", lack, answer, _CHECK)
            if answer
            else Check(f"partition {name}", CheckStatus.OK, "Slurm would accept the job")
            for name, answer in refusals.items()
        ]


def _size_options(source: SlurmSource) -> list[str]:
    size = source.size
    cpus = [f"--cpus-per-task={size.vcpus}"] if size.vcpus else []
    return cpus + ([f"--mem={size.memory_gb}G"] if size.memory_gb else [])


def _refusal(offer: Offer, reason: str, remedy: str, permanent: bool) -> Refusal:
    return Refusal(reason=reason, remedy=remedy, permanent=permanent, rules_out=Alike.only(offer))
