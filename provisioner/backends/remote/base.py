"""What hosts and Slurm clusters have in common: a folder for each lease, driven by leases.sh."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from provisioner.backends.remote import records, workspace
from provisioner.backends.remote.source import RemoteSource
from provisioner.backends.remote.work import FolderRefused, WorkingRemote, WorkspaceInUse
from provisioner.boot.render import hold_script, quote
from provisioner.errors import Denied, ProvisionerError
from provisioner.model import (
    Alike,
    Check,
    CheckStatus,
    Machine,
    Market,
    Offer,
    Payload,
    Place,
    Refusal,
    State,
    TerminationFailure,
)
from provisioner.model.lease import Lease, Run

OwnSource = TypeVar("OwnSource", bound=RemoteSource)

# These take about a minute, which outlasts a restart of sshd or of Slurm's controller.
_ENDING_ATTEMPTS = 9


class RemoteBackend(WorkingRemote[OwnSource]):
    folder_key: str

    def find(self, place: Place, run: Run | None = None) -> list[Machine]:
        machines = records.read_machines(self._text(place, "list"), place, self._clock.now())
        return [m for m in machines if not run or (m.lease and m.lease.run.id == run.id)]

    def find_ids(self, place: Place, ids: Collection[str]) -> list[Machine]:
        here = any(name.startswith(f"{place}:") for name in ids)
        return [machine for machine in self.find(place) if machine.id in ids] if here else []

    def halt(self, machines: Sequence[Machine]) -> list[TerminationFailure]:
        return self._end("keep", machines)

    def terminate(self, machines: Sequence[Machine]) -> list[TerminationFailure]:
        return self._end("remove", machines)

    def left_behind(self, place: Place, *, try_again: bool) -> list[str]:
        folders = self._text(place, "left", str(int(try_again))).splitlines()
        return [_left(place, folder) for folder in folders]

    def check(
        self, place: Place, wanted: Mapping[OwnSource, int] | None, sample: Payload
    ) -> list[Check]:
        try:
            self.find(place)
            checks = [Check("access", CheckStatus.OK, "stop and reap can find its leases")]
            for left in self.left_behind(place, try_again=False):
                checks.append(Check("folders", CheckStatus.WARNING, "one is left", left))
            for source in wanted or {}:
                checks += [*self._check_folder(source), *self._check_offers(source)]
        except ProvisionerError as error:
            checks = [Check("access", CheckStatus.FAILED, *_cause_and_remedy(error))]
        return [replace(check, name=f"{place}: {check.name}") for check in dict.fromkeys(checks)]

    def _check_offers(self, source: OwnSource) -> list[Check]:
        """Returns doctor's checks of what this source would ask for."""
        raise NotImplementedError

    def _check_folder(self, source: OwnSource) -> list[Check]:
        answer = [
            line.split(" ", 1)
            for line in self._text(source.place, "check", source.folder).splitlines()
        ]
        checks = [
            Check(
                "folder",
                CheckStatus.FAILED,
                f"{path} cannot be written",
                f"Set '{self.folder_key}'.",
            )
            for word, path in answer
            if word == "unwritable"
        ]
        if lacking := ", ".join(tool for word, tool in answer if word == "lacks"):
            fix = "Install it. Only run needs rsync; only a runner needs curl, tar and libicu."
            checks.append(Check("tools", CheckStatus.WARNING, f"it lacks {lacking}", fix))
        return checks or [Check("folder and tools", CheckStatus.OK, f"{source.folder} can be used")]

    def _reserve(
        self, offer: Offer[OwnSource], lease: Lease, for_command: bool, *more: str, given: str = ""
    ) -> tuple[str, Machine]:
        """Returns what the host or the login node answered, and the machine if that was a yes."""
        source, now = offer.source, self._clock.now()
        limits = source.limits
        # A workspace can take long to send.
        handover_s = max(limits.boot_s, limits.idle_s) if for_command else limits.boot_s
        given += f"\nHOLD_SCRIPT={quote(hold_script())}"
        if for_command and source.kept_workspace:
            self._kept.add(lease.runner)
            kept = workspace.kept_path(lease.repository, source.kept_workspace)
            holds_s = source.queue_wait_s + handover_s + limits.lifetime_s
            given += f"\nKEPT={quote(kept)}\nHOLDS_S={holds_s}"
        answer = self._text(
            offer.place,
            "reserve",
            *(
                lease.runner,
                records.encode(lease),
                source.folder,
                str(int(now)),
                offer.machine_type,
            ),
            *(str(int(for_command)), str(limits.lifetime_s), str(handover_s), *more),
            given=given,
            attempts=1,
        ).strip()
        return answer, Machine(
            id=f"{offer.place}:{answer or lease.runner}",
            handle=lease.runner,
            place=offer.place,
            state=State.PENDING,
            lease=lease,
            machine_type=offer.machine_type,
            market=Market.OWN,
            zone=offer.place.name,
            launched_at=now,
            holds_results=for_command,
        )

    def _shut_out(self, offer: Offer[OwnSource], error: ProvisionerError) -> Refusal:
        def shares_its_folder(other: Offer) -> bool:
            folder = getattr(other.source, "folder", None)
            return other.place == offer.place and folder == offer.source.folder

        if isinstance(error, WorkspaceInUse):
            return Refusal(
                reason=error.cause,
                remedy=error.remedy,
                permanent=False,
                rules_out=Alike.only(offer),
            )
        reason, remedy = _cause_and_remedy(error)
        if isinstance(error, FolderRefused):
            remedy = f"Give '{self.folder_key}' a folder that this user may write."
        self._log.warn(f"{reason} {remedy}")
        return Refusal(
            reason=reason,
            remedy=remedy,
            permanent=True,
            rules_out=shares_its_folder,
            of_credentials=isinstance(error, Denied),
        )

    def _end(self, then: str, machines: Sequence[Machine]) -> list[TerminationFailure]:
        place = machines[0].place
        try:
            handles = [machine.handle for machine in machines]
            left = self._text(place, "end", then, *handles, attempts=_ENDING_ATTEMPTS).splitlines()
        except ProvisionerError as error:
            return [TerminationFailure(machine, str(error)) for machine in machines]
        for folder in (line for line in left if line.startswith("/")):
            self._log.warn(_left(place, folder))
        return [
            TerminationFailure(m, "it could not be made to end")
            for m in machines
            if m.handle in left
        ]


def _left(place: Place, folder: str) -> str:
    return (
        f"{folder} on {place} holds files of another user, and is left. To remove it, run there: "
        f"sudo rm -rf {shlex.quote(folder)}"
    )


def _cause_and_remedy(error: ProvisionerError) -> tuple[str, str]:
    if isinstance(error, Denied):
        return error.cause, error.remedy
    return str(error), "Check the host's name, the SSH configuration, and the host itself."
