"""The back end for a plain host, which serves one lease at a time unless they share it."""

from collections.abc import Sequence

from provisioner.backends.remote.base import RemoteBackend
from provisioner.backends.remote.source import RemoteSource
from provisioner.backends.remote.ssh import ssh_command
from provisioner.backends.remote.work import HERE, Refused
from provisioner.boot.render import gate_arguments, quote, script_text, size_script
from provisioner.errors import Denied
from provisioner.model import (
    WHOLE_HOST,
    Check,
    CheckStatus,
    Machine,
    Market,
    Offer,
    Refusal,
    Source,
)
from provisioner.model.gpu import Gpu
from provisioner.model.lease import Lease
from provisioner.model.remote import Allocation


class HostBackend(RemoteBackend[RemoteSource]):
    scripts = (HERE / "leases.sh", HERE / "host.sh")
    folder_key = "ssh-dir"

    def offers(self, source: RemoteSource) -> Sequence[Offer[RemoteSource]]:
        return [
            Offer(source=source, machine_type=WHOLE_HOST, market=Market.OWN, architecture="x64")
        ]

    def reserve(
        self, offer: Offer[RemoteSource], lease: Lease, *, for_command: bool
    ) -> Machine | Refusal:
        try:
            answer, machine = self._reserve(offer, lease, for_command, given=_sharing(offer.source))
        except (Denied, Refused) as error:
            return self._shut_out(offer, error)
        if answer != "busy":
            return machine
        wanted = _shared_gpu(offer.source)
        return Refusal(
            reason=f"It has no {wanted} free." if wanted else "It is busy with another lease.",
            remedy="List more hosts in 'ssh-host', or a 'fallback'.",
            permanent=False,
            # A lease that needs other cards may still find them.
            rules_out=lambda other: (
                other.place == offer.place and _shared_gpu(other.source) in (None, wanted)
            ),
        )

    def allocation(self, machine: Machine, offer: Offer[RemoteSource]) -> Allocation | Refusal:
        word, _, detail = (
            self._text(machine.place, "allocation", machine.handle).strip().partition("\t")
        )
        if word == "FAILED":
            return self._shut_out(offer, Refused(f"Nothing could be started on it ({detail})."))
        return Allocation(processor=detail) if word == "ready" else Allocation(waiting=detail)

    def removal_command(self, machine: Machine) -> str:
        return f"{ssh_command(machine.place.name)} pkill -f '{machine.handle}/state/[h]old.sh'"

    def _check_offers(self, source: RemoteSource) -> list[Check]:
        checks = []
        if gate := source.gate_for(WHOLE_HOST):
            words = gate_arguments(gate).split()
            answer = self._text(source.place, "gate", *words, given=_gpu_script())
            checks.append(_check_of("GPUs", answer, "Correct 'gpu', or the host's driver."))
        if source.size:
            given = f"SIZE_SCRIPT={quote(size_script(source.size))}"
            answer = self._text(source.place, "size", given=given)
            checks.append(_check_of("size", answer, "Lower 'min-cpus' or 'min-memory'."))
        return checks


def _gpu_script() -> str:
    return f"GPU_SCRIPT={quote(script_text('gpu.sh', frozenset(['pod'])))}"


def _shared_gpu(source: Source) -> Gpu | None:
    """Returns None for a lease that needs the whole host, as one that names no GPU does."""
    return source.gpu if source.is_shared else None


def _sharing(source: Source) -> str:
    """Returns what host.sh needs in order to claim only some cards, or nothing."""
    if (gpu := _shared_gpu(source)) is None:
        return ""
    wanted = "\n".join(f"{each.vendors[0]} {gate_arguments(each)}" for each in gpu.choices)
    given = (f"WANTED={quote(wanted)}", f"CARDS_SCRIPT={quote(script_text('cards.sh'))}")
    return "\n".join([script_text(HERE / "host_cards.sh"), _gpu_script(), *given])


def _check_of(name: str, answer: str, fix: str) -> Check:
    """The answer is what a script printed, followed by its exit status."""
    *found, status = answer.splitlines()
    if status == "0":
        return Check(name, CheckStatus.OK, " ".join(found))
    return Check(name, CheckStatus.FAILED, " ".join(found), fix)
