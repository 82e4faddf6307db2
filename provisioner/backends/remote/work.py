"""Hands work over to a lent machine, follows it and collects from it, through any transport."""

import base64
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from provisioner.backends.interface import Remote
from provisioner.backends.kind import Wiring
from provisioner.backends.remote import records, workspace
from provisioner.backends.remote.transport import Transport, last_error_line
from provisioner.boot.render import quote, script_text
from provisioner.errors import NoAnswer, ProvisionerError, Transient
from provisioner.model import EndingReason, Machine, Offer, Place, Source
from provisioner.model.remote import CommandProgress, Handover, left_outside
from provisioner.runtime.lines import from_a_whole_line
from provisioner.runtime.retry import retrying

T = TypeVar("T")
OwnSource = TypeVar("OwnSource", bound=Source)

# A login's greeting may come before our output.
_BEGINNING = b"\n==provisioner==\n"
# The scripts on the far side exit with these statuses.
_REFUSED, _NO_FOLDER, _LATER, _IN_USE = 69, 73, 75, 76
_CHUNK_BYTES = 1 << 23
_ENDINGS = {"deadline": EndingReason.DEADLINE, "signal": EndingReason.ASKED}
CONSOLE_BYTES, _LOG_BYTES = 1 << 16, 1 << 26
HERE = Path(__file__).parent


class Refused(ProvisionerError):
    """The host or the login node refused the request."""


class FolderRefused(Refused):
    """The host or the login node could not make the lease's folder."""


class WorkspaceInUse(Refused):
    """Another lease has the kept workspace."""


class WorkingRemote(Remote[OwnSource]):
    scripts: Sequence[Path]  # These are sent with each call, after calls.sh and workspace.sh.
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

    def diagnostics(self, machine: Machine) -> str:
        most = _LOG_BYTES if machine.holds_results else CONSOLE_BYTES
        given = f"HIDDEN={quote(self._hidden)}"
        tail = self._text(
            self._address(machine), "tail", machine.handle, str(most), given=given, attempts=2
        )
        return from_a_whole_line(tail, most)

    def hand_over(self, machine: Machine, handover: Handover) -> Machine:
        if programs := handover.programs:
            host, folder = self._address(machine).name, f"{self._folder(machine)}/state"
            self._again(
                lambda: self._transport.send(
                    host,
                    programs[0].parent,
                    [program.name for program in programs],
                    folder,
                    leave_out=(),
                    keeps_unchanged=False,
                )
            )
        texts = {**handover.files, "hidden": self._hidden * machine.holds_results}
        files = " ".join(f"[{name}]={quote(text)}" for name, text in texts.items())
        given = f"declare -A FILES=({files})\nSETTINGS={quote(handover.settings)}"
        lease = records.encode(handover.lease)
        self._call(self._address(machine), "hand_over", machine.handle, lease, given=given)
        return replace(machine, lease=handover.lease, launched_at=self._clock.now())

    def hold(self, machine: Machine) -> None:
        assert machine.lease is not None
        self._call(self._address(machine), "hold", machine.handle, records.encode(machine.lease))

    def open_shell(self, machine: Machine, command: Sequence[str], *, has_terminal: bool) -> int:
        place, given = self._address(machine), f"ENTER_SCRIPT={quote(script_text('enter.sh'))}"
        script = self._text(place, "shell", machine.handle, given=given).strip()
        words = ["bash", script, *command]
        return self._transport.attach(place.name, words, has_terminal=has_terminal)

    def push(self, machine: Machine, root: Path, names: Sequence[str]) -> None:
        host, folder = self._address(machine).name, f"{self._folder(machine)}/work"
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
        head, _, output = self._call(
            self._address(machine), "follow", *asked, attempts=1
        ).partition(b"\n")
        word, size, why = head.decode().split(" ")
        if looks and word != "gone":
            self._looks_due[machine.handle] = now + every_s
        return CommandProgress(
            output=output,
            status=int(word) if word.isdigit() and offset + len(output) >= int(size) else None,
            gone=word == "gone",
            log_bytes=int(size),
            ending=_ENDINGS.get(why),
            is_holding=why == "holding",
        )

    def pull(self, machine: Machine, folder: Path) -> list[str]:
        listed = self._call(self._address(machine), "collected", machine.handle).decode(
            errors="surrogateescape"
        )
        found = [item[1:] for item in listed.split("\0") if item.startswith("+")]
        if outside := [item[1:] for item in listed.split("\0") if item.startswith("-")]:
            self._log.warn(left_outside("collect", outside))
        if found:
            host, source = self._address(machine).name, f"{self._folder(machine)}/work"
            self._again(lambda: self._transport.fetch(host, source, found, folder))
        return [item[1:] for item in listed.split("\0") if item.startswith("!")]

    def _remove_what_is_no_longer_sent(self, machine: Machine, files: set[bytes]) -> None:
        """Whatever was never sent, such as a build's output, stays."""

        def packed(names: set[bytes]) -> str:
            return base64.b64encode(b"".join(name + b"\0" for name in names)).decode()

        earlier = set(
            self._call(self._address(machine), "last_sent", machine.handle).split(b"\0")
        ) - {b""}
        given = f"GONE={packed(earlier - files)}\nSENT={packed(files)}"
        self._call(self._address(machine), "forget", machine.handle, given=given)

    def _address(self, machine: Machine) -> Place:
        """Returns where the transport reaches the machine."""
        return machine.place

    def _folder(self, machine: Machine) -> str:
        return self._text(self._address(machine), "folder", machine.handle).strip()

    def _again(self, work: Callable[[], T], attempts: int = 4) -> T:
        return retrying(self._clock, attempts=attempts, on=Transient)(work)

    def _text(self, place: Place, *words: str, given: str = "", attempts: int = 4) -> str:
        return self._call(place, *words, given=given, attempts=attempts).decode(errors="replace")

    def _call(self, place: Place, *words: str, given: str = "", attempts: int = 4) -> bytes:
        parts = [
            script_text("tree.sh"),
            *map(script_text, (HERE / "calls.sh", HERE / "workspace.sh", *self.scripts)),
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
                raise WorkspaceInUse(
                    f"The kept workspace on {place} is in use by {answer.split()[-1]}.",
                    "Give each job its own 'keep-workspace'. If that run is over, stop frees it.",
                )
            if done.returncode == _LATER:
                raise NoAnswer(f"{place} could not answer: {answer}.")
            if done.returncode in (_REFUSED, _NO_FOLDER):
                refused = Refused if done.returncode == _REFUSED else FolderRefused
                raise refused(f"{place} refused: {answer.rstrip('.')}.")
            if done.returncode or not begun:
                raise ProvisionerError(
                    f"A command failed on {place} ({answer}).", "It needs Linux and bash 4.2."
                )
            return output

        return self._again(once, attempts)
