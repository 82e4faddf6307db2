"""Reads a failed machine's console, and decides what it means for the next. Serve shares this."""

from collections.abc import Callable, Iterable

from provisioner.boot.console import Console
from provisioner.errors import ProvisionerError
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.fleet.termination import why_ended
from provisioner.lifecycle.start import causes
from provisioner.lifecycle.start.messages import bad_machines_message
from provisioner.lifecycle.start.offer_walk import OfferWalk
from provisioner.lifecycle.start.slot import MOST_BAD_MACHINES, Attempt, Slot
from provisioner.model import EndingReason, State

CONSOLES_EVERY_S = 15  # After a failure, vm.sh stays up for several of these.


class BadMachines:
    def __init__(
        self, context: Context, walk: OfferWalk, attempts: Callable[[], Iterable[Attempt]]
    ) -> None:
        """Attempts gives the machines that are booting or have come online."""
        self._context = context
        self._walk = walk
        self._attempts = attempts

    def read_console(self, attempt: Attempt) -> str | None:
        """Reads the machine's console. If it cannot be read, this returns why."""
        machine = attempt.machine
        try:
            text = self._context.backend(machine.place).diagnostics(machine)
        except ProvisionerError as error:
            return str(error)
        if text.strip():  # A machine that has ended may have lost its console.
            self._context.journal.of(machine).console = text
            before, attempt.console = attempt.console, Console(text)
            if attempt.offer.source.setup.verbose:
                shown = before and self._redacted(before)
                if news := self._redacted(attempt.console).since(shown):
                    self._context.log.info(f"The console of {machine.id}:\n{news}")
        return None

    def _redacted(self, console: Console) -> Console:
        """A console is redacted whole, since an excerpt may begin in the middle of a secret."""
        return Console(self._context.log.redact(console.text))

    def discard(self, slot: Slot, attempt: Attempt, fault: str, *, blameless: bool = False) -> None:
        """Says why the machine failed, and what that rules out. The caller ends the machine.

        Raises at the slot's third bad machine.
        """
        machine, offer = attempt.machine, attempt.offer
        attempt.claim.give_up()
        if refusal := self._context.backend(machine.place).refusal_behind(machine, offer):
            self._context.journal.note(machine, f"was refused after all ({refusal.reason})")
            self._walk.note(slot.request, offer, refusal)
            return
        has_died = machine.state in (State.STOPPED, State.ENDED)
        ending = why_ended(self._context, machine) if has_died else None
        detail = "" if ending is EndingReason.PREEMPTED else self._console_detail(attempt)
        if attempt.console and attempt.console.had_spot_notice:
            ending = EndingReason.PREEMPTED
        if ending is EndingReason.PREEMPTED:
            story = self._tell(slot, attempt, f"{fault}; the provider took it back")
        else:
            story = self._tell(slot, attempt, f"{fault}; {detail}")
            if attempt.console:
                excerpt = self._redacted(attempt.console).excerpt
                self._context.log.info(f"The console of {machine.id}:\n{excerpt}")
        if blameless:
            return
        if ending is EndingReason.PREEMPTED:  # This is a shortage, and no fault of the machine's.
            if offer in slot.reclaimed:
                self._walk.note(slot.request, offer, causes.reclaimed_again(offer))
            slot.reclaimed.append(offer)
        elif self._is_cut_off(attempt) and (refusal := causes.no_route(offer)):
            self._walk.note(slot.request, offer, refusal)
        else:
            slot.bad.append((offer, story))
            if attempt.node and attempt.console and attempt.console.failed_the_gate:
                slot.bad_nodes.append((offer.place, attempt.node))
            advice = causes.advice_for(machine, ending, attempt.console)
            slot.advice.append(offer.source.in_users_words(advice))
            if len(slot.bad) >= MOST_BAD_MACHINES:
                raise ProvisionerError(bad_machines_message(slot))

    def _tell(self, slot: Slot, attempt: Attempt, event: str) -> str:
        story = f"{attempt.machine} {event}"
        self._context.journal.note(attempt.machine, event)
        self._context.log.warn(f"{slot.request.name}: {story}.")
        return story

    def _console_detail(self, attempt: Attempt) -> str:
        unreadable = self.read_console(attempt)
        if attempt.console:
            return attempt.console.failure or attempt.console.progress
        if unreadable:
            return f"its console could not be read ({unreadable})"
        return "its console is empty"

    def _is_cut_off(self, attempt: Attempt) -> bool:
        """Returns whether its network has no route out.

        Another runner there proves that it has one.
        """
        if not (attempt.console and attempt.console.has_no_route):
            return False
        online = [other.offer for other in self._attempts() if other.was_online]
        way_out = attempt.offer.source.way_out(attempt.offer)
        return all(other.source.way_out(other) != way_out for other in online)
