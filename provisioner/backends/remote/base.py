"""What hosts and Slurm clusters have in common: a folder for each lease, driven by leases.sh."""

import base64
import shlex
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from provisioner.backends.interface import Remote
from provisioner.backends.kind import Wiring
from provisioner.backends.remote import records, workspace
from provisioner.backends.remote.source import RemoteSource
from provisioner.backends.remote.transport import Transport, last_error_line
from provisioner.boot.render import hold_script, quote, script_text
from provisioner.errors import Denied, NoAnswer, ProvisionerError, Transient
from provisioner.model import (
    Alike,
    Check,
    CheckStatus,
    EndingReason,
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
from provisioner.model.remote import CommandProgress, Handover, left_outside
from provisioner.runtime.lines import from_a_whole_line
from provisioner.runtime.retry import retrying

T = TypeVar("T")
OwnSource = TypeVar("OwnSource", bound=RemoteSource)

# A login's greeting may come before our output.
_BEGINNING = b"\n==provisioner==\n"
# The scripts on the far side exit with these statuses.
_REFUSED, _NO_FOLDER, _LATER, _IN_USE = 69, 73, 75, 76
# These take about a minute, which outlasts a restart of sshd or of Slurm's controller.
_ENDING_ATTEMPTS = 9
_CHUNK_BYTES = 1 << 23
_ENDINGS = {"deadline": EndingReason.DEADLINE, "signal": EndingReason.ASKED}
_CONSOLE_BYTES, _LOG_BYTES = 1 << 16, 1 << 26


class Refused(ProvisionerError):
    """The host or the login node refused the request."""


class _FolderRefused(Refused):
    """The host or the login node could not make the lease's folder."""


class _WorkspaceInUse(Refused):
    """Another lease has the kept workspace."""


class RemoteBackend(Remote[OwnSource]):
    script: str  # This names the script that is sent after leases.sh.
    folder_key: str
    looks_for_work_every_s: float = 0  # While the log is quiet, this shows whether the work died.

    def __init__(self, transport: Transport, wiring: Wiring) -> None:
        self._transport = transport
        self._clock = wiring.clock
        self._log = wiring.log
        self._hidden = "".join(f"{name}\n" for name in sorted(wiring.settings.hidden_variables))
        self._remembered: dict[Place, str] = {}  # Each call gives this back to the place's scripts.
        self._looks_due: dict[str, float] = {}
        self._kept: set[str] = set()  # These leases' work folders are kept workspaces.

    def price(self, item: Offer | Machine) -> float:
        return 0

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

    def diagnostics(self, machine: Machine) -> str:
        most = _LOG_BYTES if machine.holds_results else _CONSOLE_BYTES
        given = f"HIDDEN={quote(self._hidden)}"
        tail = self._text(machine.place, "tail", machine.handle, str(most), given=given, attempts=2)
        return from_a_whole_line(tail, most)

    def hand_over(self, machine: Machine, handover: Handover) -> Machine:
        texts = {**handover.files, "hidden": self._hidden * machine.holds_results}
        files = " ".join(f"[{name}]={quote(text)}" for name, text in texts.items())
        given = f"declare -A FILES=({files})\nSETTINGS={quote(handover.settings)}"
        lease = records.encode(handover.lease)
        self._call(machine.place, "hand_over", machine.handle, lease, given=given)
        return replace(machine, lease=handover.lease, launched_at=self._clock.now())

    def push(self, machine: Machine, root: Path, names: Sequence[str]) -> None:
        host, folder = machine.place.name, self._work_folder(machine)
        # A checkout gives every file a new time, after which a build would start from scratch.
        is_kept = machine.handle in self._kept
        if is_kept:
            self._remove_what_is_no_longer_sent(machine, set(workspace.files_under(root, names)))
        send = partial(self._transport.send, host, folder=folder, keeps_unchanged=is_kept)
        self._again(lambda: send(root, names, leave_out=workspace.WITHHELD))
        if configs := dict(workspace.harmless_configs(root, names)):
            with tempfile.TemporaryDirectory() as scratch:
                for path, text in configs.items():
                    Path(scratch, path).parent.mkdir(parents=True, exist_ok=True)
                    Path(scratch, path).write_text(text)
                self._again(
                    lambda: send(Path(scratch), list(configs), leave_out=(), keeps_folders=True)
                )

    def follow(self, machine: Machine, offset: int) -> CommandProgress:
        now, every_s = self._clock.now(), self.looks_for_work_every_s
        looks = now >= self._looks_due.setdefault(machine.handle, now + every_s)
        asked = (machine.handle, str(offset), str(_CHUNK_BYTES), str(int(looks)))
        head, _, output = self._call(machine.place, "follow", *asked, attempts=1).partition(b"\n")
        word, size, why = head.decode().split(" ")
        if looks and word != "gone":
            self._looks_due[machine.handle] = now + every_s
        return CommandProgress(
            output=output,
            status=int(word) if word.isdigit() and len(output) < _CHUNK_BYTES else None,
            gone=word == "gone",
            log_bytes=int(size),
            ending=_ENDINGS.get(why),
        )

    def pull(self, machine: Machine, folder: Path) -> list[str]:
        listed = self._call(machine.place, "collected", machine.handle).decode(
            errors="surrogateescape"
        )
        found = [item[1:] for item in listed.split("\0") if item.startswith("+")]
        if outside := [item[1:] for item in listed.split("\0") if item.startswith("-")]:
            self._log.warn(left_outside("collect", outside))
        if found:
            host, source = machine.place.name, self._work_folder(machine)
            self._again(lambda: self._transport.fetch(host, source, found, folder))
        return [item[1:] for item in listed.split("\0") if item.startswith("!")]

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

    def _remove_what_is_no_longer_sent(self, machine: Machine, files: set[bytes]) -> None:
        """Whatever was never sent, such as a build's output, stays."""

        def packed(names: set[bytes]) -> str:
            return base64.b64encode(b"".join(name + b"\0" for name in names)).decode()

        earlier = set(self._call(machine.place, "last_sent", machine.handle).split(b"\0")) - {b""}
        given = f"GONE={packed(earlier - files)}\nSENT={packed(files)}"
        self._call(machine.place, "forget", machine.handle, given=given)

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
        self, offer: Offer[OwnSource], lease: Lease, for_command: bool, *more: str
    ) -> tuple[str, Machine]:
        """Returns what the host or the login node answered, and the machine if that was a yes."""
        source, now = offer.source, self._clock.now()
        limits = source.limits
        # A workspace can take long to send.
        handover_s = max(limits.boot_s, limits.idle_s) if for_command else limits.boot_s
        given = f"HOLD_SCRIPT={quote(hold_script())}"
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

        if isinstance(error, _WorkspaceInUse):
            return Refusal(
                reason=error.cause,
                remedy=error.remedy,
                permanent=False,
                rules_out=Alike.only(offer),
            )
        reason, remedy = _cause_and_remedy(error)
        if isinstance(error, _FolderRefused):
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

    def _work_folder(self, machine: Machine) -> str:
        return self._text(machine.place, "folder", machine.handle).strip()

    def _again(self, work: Callable[[], T], attempts: int = 4) -> T:
        return retrying(self._clock, attempts=attempts, on=Transient)(work)

    def _text(self, place: Place, *words: str, given: str = "", attempts: int = 4) -> str:
        return self._call(place, *words, given=given, attempts=attempts).decode(errors="replace")

    def _call(self, place: Place, *words: str, given: str = "", attempts: int = 4) -> bytes:
        here = Path(__file__).parent
        parts = [
            script_text("tree.sh"),
            script_text(here / "leases.sh"),
            script_text(here / "workspace.sh"),
            script_text(here / self.script),
            f"REMEMBERED={quote(self._remembered.get(place, ''))}",
            given,
        ]
        parts += [
            "open_records",
            f"printf {quote(_BEGINNING.decode())}",
            "worth_remembering; echo",
            "do_" + " ".join(map(quote, words)),
        ]
        # The braces make a script that is cut short do nothing at all.
        script = "{\n" + "\n".join(parts) + "\n} </dev/null\n"

        def once() -> bytes:
            done = self._transport.run(place.name, script, timeout_s=90)
            _, begun, output = done.stdout.partition(_BEGINNING)
            remembered, _, output = output.partition(b"\n")
            if remembered:
                self._remembered[place] = remembered.decode()
            answer = last_error_line(done.stderr) or f"exit status {done.returncode}"
            if done.returncode == _IN_USE:
                raise _WorkspaceInUse(
                    f"The kept workspace on {place} is in use by {answer.split()[-1]}.",
                    "Give each job its own 'keep-workspace'. If that run is over, stop frees it.",
                )
            if done.returncode == _LATER:
                raise NoAnswer(f"{place} could not answer: {answer}.")
            if done.returncode in (_REFUSED, _NO_FOLDER):
                refused = Refused if done.returncode == _REFUSED else _FolderRefused
                raise refused(f"{place} refused: {answer.rstrip('.')}.")
            if done.returncode or not begun:
                raise ProvisionerError(
                    f"A command failed on {place} ({answer}).", "It needs Linux and bash 4.2."
                )
            return output

        return self._again(once, attempts)


def _left(place: Place, folder: str) -> str:
    return (
        f"{folder} on {place} holds files of another user, and is left. To remove it, run there: "
        f"sudo rm -rf {shlex.quote(folder)}"
    )


def _cause_and_remedy(error: ProvisionerError) -> tuple[str, str]:
    if isinstance(error, Denied):
        return error.cause, error.remedy
    return str(error), "Check the host's name, the SSH configuration, and the host itself."
