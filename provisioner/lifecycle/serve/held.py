"""Serve's side of the machines that are held after a failed job."""

from weakref import WeakSet

from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.held import Holds
from provisioner.lifecycle.ending.hold_notice import tell_of_the_hold
from provisioner.lifecycle.serve.turns import Turns
from provisioner.lifecycle.supply.record import MachineRecord, Phase


class HeldMachines:
    def __init__(self, context: Context, turns: Turns) -> None:
        self._context = context
        self._turns = turns
        self._holds = Holds(context)
        self._told: WeakSet[MachineRecord] = WeakSet()

    def look(self, record: MachineRecord) -> None:
        self._holds.look([record])

    def review(self, records: list[MachineRecord]) -> None:
        """Ends the holds that are too many, or that keep a queued job from its machine."""
        held = [record for record in records if record.phase is Phase.HELD]
        for record in held:
            label = record.lease.label.lower()
            self._turns.note_a_hold(label, record.machine.id, record.since, record.held_until)
        for record in (record for record in held if record.held_until):
            label = record.lease.label.lower()
            if reason := self._turns.why_not_held(label, record.machine.id):
                record.why_not_held = reason
                self._context.journal.note(record.machine, f"was not held on: {reason}")
                self._context.log.info(f"The hold of {record.machine} is over: {reason}.")

    def is_untold(self, record: MachineRecord) -> bool:
        return bool(record.held_until) and record not in self._told

    def tell(self, record: MachineRecord) -> None:
        tell_of_the_hold(self._context, record)
        self._told.add(record)
