"""Reads a failed machine's console, and decides what it means for the next."""

from provisioner.boot.console import Console
from provisioner.errors import ProvisionerError
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.termination import why_ended
from provisioner.lifecycle.journal import Journal
from provisioner.lifecycle.supply.ledger import Ledger
from provisioner.lifecycle.supply.record import MachineRecord
from provisioner.lifecycle.supply.slot import MOST_BAD_MACHINES, MOST_MACHINES, Slot
from provisioner.lifecycle.supply.walk import OfferWalk
from provisioner.model import Alike, EndingReason, Machine, Market, Offer, Refusal, State

CONSOLES_EVERY_S = 15  # After a failure, vm.sh stays up for several of these.
_NEEDS_A_ROUTE = (
    "Give the machines a route to GitHub: a NAT gateway, or an internet gateway and a public "
    "address (on EC2, the key 'aws-public-ip'). Their firewall must let HTTPS out."
)
_BY_FAILED_STEP = {
    "gpu": "Check that the image's driver works on these GPUs, and that any 'gpu' names them.",
    "size": "Lower 'min-cpus' or 'min-memory', or list a larger host.",
    "pre-runner-script": "Correct 'pre-runner-script'. Its last output is in the consoles above.",
    "packages": "Check the names in 'packages', and that the machines reach a package mirror.",
    "user": "Check that the image, or 'pre-runner-script', makes the user who runs the jobs.",
    "docker": "Repair the image's Docker daemon. Its complaint is in the consoles above.",
    "guard": "Let the job's user write the runner's folder and its .env file.",
    "download": "Check that the machines can download from GitHub, or put the runner in the image.",
    "store": "Check that the machines can reach the store, as through a gateway endpoint for S3.",
    "service": "Check that the image has systemd. The runner's complaint is in the consoles.",
    "runner": "Check that GitHub still accepts this runner's version, and that it can be reached.",
}
_UNKNOWN_CAUSE = (
    "Check the consoles above. The image must run user data, the subnet needs a route to GitHub, "
    "and a slow boot needs a longer 'boot-timeout'."
)


class BadMachines:
    def __init__(self, context: Context, walk: OfferWalk, ledger: Ledger) -> None:
        self._context = context
        self._walk = walk
        self._ledger = ledger

    def read_console(self, record: MachineRecord) -> str | None:
        """Reads the machine's console. If it cannot be read, this returns why."""
        machine = record.machine
        try:
            text = self._context.backend(machine.place).diagnostics(machine)
        except ProvisionerError as error:
            return str(error)
        if text.strip():  # A machine that has ended may have lost its console.
            self._context.journal.of(machine).console = text
            before, record.console = record.console, Console(text)
            for each in (record.whole, *record.whole.seats):
                each.console = record.console
            if record.offer and record.offer.source.setup.verbose:
                shown = before and self._redacted(before)
                if news := self._redacted(record.console).since(shown):
                    self._context.log.info(f"The console of {machine.id}:\n{news}")
        return None

    def _redacted(self, console: Console) -> Console:
        """A console is redacted whole, since an excerpt may begin in the middle of a secret."""
        return Console(self._context.log.redact(console.text))

    def discard(self, slot: Slot, record: MachineRecord, *, blameless: bool = False) -> None:
        """Says why the machine failed, and what that rules out. The caller ends the machine.

        Raises at the slot's third bad machine.
        """
        machine, offer, fault = record.machine, record.offer, record.fault
        assert offer is not None
        for runner in record.runners:
            runner.claim.give_up()
        record.whole.is_closed = True
        if record.was_not_taken_up and record.whole.was_online:  # It has worked, and is not bad.
            self._context.log.info(f"{slot.request.name}: {machine} {fault}, so it takes no more.")
            slot.machines.pop(machine.id, None)
            return
        if refusal := self._context.backend(machine.place).refusal_behind(machine, offer):
            self._context.journal.note(machine, f"was refused after all ({refusal.reason})")
            self._walk.note(slot.request, offer, refusal)
            slot.machines.pop(machine.id, None)
            return
        has_died = machine.state in (State.STOPPED, State.ENDED)
        ending = why_ended(self._context, machine) if has_died else None
        detail = "" if ending is EndingReason.PREEMPTED else self._console_detail(record)
        if record.console and record.console.had_spot_notice:
            ending = EndingReason.PREEMPTED
        if ending is EndingReason.PREEMPTED:
            story = self._tell(slot, record, f"{fault}; the provider took it back")
        else:
            # Each seat of a shared machine has the same console.
            is_news = not any(detail in event for event in self._context.journal.events_of(machine))
            story = self._tell(slot, record, f"{fault}; {detail}")
            if record.console and is_news:
                excerpt = self._redacted(record.console).excerpt
                self._context.log.info(f"The console of {machine.id}:\n{excerpt}")
        if blameless:
            return
        if ending is EndingReason.PREEMPTED:  # This is a shortage, and no fault of the machine's.
            if offer in slot.reclaimed:
                self._walk.note(slot.request, offer, _reclaimed_again(offer))
            slot.reclaimed.append(offer)
        elif self._is_cut_off(record, offer) and (refusal := _no_route(offer)):
            self._walk.note(slot.request, offer, refusal)
        else:
            slot.bad.append((offer, story))
            if record.node and record.console and record.console.failed_the_gate:
                slot.bad_nodes.append((offer.place, record.node))
            advice = _advice_for(machine, ending, record.console)
            slot.advice.append(offer.source.in_users_words(advice))
            self._walk.streaks.of(slot.request).note_bad(slot, record, story, slot.advice[-1])
            if len(slot.bad) >= MOST_BAD_MACHINES:
                raise ProvisionerError(_bad_machines_message(slot))

    def _tell(self, slot: Slot, record: MachineRecord, event: str) -> str:
        event = self._context.log.redact(event)  # The log may later forget a dead secret.
        story = f"{record.machine} {event}"
        self._context.journal.note(record.machine, event)
        self._context.log.warn(f"{slot.request.name}: {story}.")
        return story

    def _console_detail(self, record: MachineRecord) -> str:
        unreadable = self.read_console(record)
        if record.console:
            return record.console.failure or record.console.progress
        if unreadable:
            return f"its console could not be read ({unreadable})"
        return "its console is empty"

    def _is_cut_off(self, record: MachineRecord, offer: Offer) -> bool:
        """Returns whether its network has no route out.

        Another runner there proves that it has one.
        """
        if not (record.console and record.console.has_no_route):
            return False
        online = [r.offer for r in self._ledger.live() if r.offer and r.was_online]
        way_out = offer.source.way_out(offer)
        return all(other.source.way_out(other) != way_out for other in online)


def _advice_for(machine: Machine, ending: EndingReason | None, console: Console | None) -> str:
    if console and console.failed_step in _BY_FAILED_STEP:
        advice = _BY_FAILED_STEP[console.failed_step]
        if console.was_too_slow:
            return f"{advice} If that step is only slow, raise 'boot-timeout'."
        return advice
    if machine.state not in (State.STOPPED, State.ENDED):
        return _UNKNOWN_CAUSE
    return {
        EndingReason.FAULT: "The provider had a fault of its own. Run again, or add a 'fallback'.",
        EndingReason.OUT_OF_MEMORY: "Raise 'min-memory'.",
        EndingReason.ASKED: "Something else ended them. Look for another stop or a clean-up tool.",
        EndingReason.DEADLINE: "Give the machines a 'max-lifetime' that is longer than their boot.",
        EndingReason.POWERED_OFF: "They powered themselves off. Check the image and your script.",
        None: _UNKNOWN_CAUSE,
    }.get(ending, _UNKNOWN_CAUSE)


def _reclaimed_again(offer: Offer) -> Refusal:
    """Rules out an offer whose machines were taken back twice, since it is as good as sold out."""
    remedy = "Add a 'fallback' whose machines are not preempted."
    if offer.market is Market.SPOT:
        remedy = "Allow on-demand machines as well as spot, or list more types or a 'fallback'."
    return Refusal(
        reason="The provider took its machines back before they had a job.",
        remedy=offer.source.in_users_words(remedy),
        permanent=False,
        rules_out=Alike.only(offer),
    )


def _no_route(offer: Offer) -> Refusal | None:
    """Rules out the offers whose machines would be cut off in the same way."""
    way_out = offer.source.way_out(offer)
    if way_out is None:
        return None
    return Refusal(
        reason="A machine in this network could not reach GitHub.",
        remedy=_NEEDS_A_ROUTE,
        permanent=True,
        rules_out=lambda other: other.source.way_out(other) == way_out,
    )


def _bad_machines_message(slot: Slot) -> str:
    stories = [story for _, story in slot.bad]
    head = f"{len(stories)} machines in a row did not become a runner for {slot.request.name!r}."
    return "\n".join([head, *(f"  {story}" for story in stories), *dict.fromkeys(slot.advice)])


def why_spent(journal: Journal, slot: Slot) -> str | None:
    """Returns why the slot may have no more machines, if it has had all that it may."""
    if len(slot.machines) < MOST_MACHINES:
        return None
    advice = list(slot.advice)
    if slot.reclaimed:
        advice.append(_reclaimed_again(slot.reclaimed[-1]).remedy)
    if len(slot.bad) + len(slot.reclaimed) < len(slot.machines):
        advice.append(
            "Put the run id in the job's label, so that no other job can take its runner, and "
            "check that nothing else removes runners."
        )
    return "\n".join(
        [
            f"{len(slot.machines)} machines were launched for {slot.request.name!r}, which is the "
            "most for one job, and none of them served it.",
            *(f"  {m} {'; '.join(journal.events_of(m))}" for m in list(slot.machines.values())),
            *dict.fromkeys(advice),
        ]
    )
