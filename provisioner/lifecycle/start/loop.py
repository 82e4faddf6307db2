"""The rounds of a start, and the rollback that guards them."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass

from provisioner.boot.console import Console
from provisioner.errors import ProvisionerError
from provisioner.github.transport import FEW_TRIES
from provisioner.lifecycle.consoles import collect_consoles
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.registrations import revoke_unwanted
from provisioner.lifecycle.spend import settled_afterwards
from provisioner.lifecycle.start.watch import Watcher
from provisioner.lifecycle.supply.bad_machines import BadMachines
from provisioner.lifecycle.supply.claim import Claim
from provisioner.lifecycle.supply.filling import SlotFiller
from provisioner.lifecycle.supply.ledger import Ledger
from provisioner.lifecycle.supply.record import Phase
from provisioner.lifecycle.supply.registrar import Registrar
from provisioner.lifecycle.supply.rollback import all_or_nothing
from provisioner.lifecycle.supply.slot import Slot
from provisioner.lifecycle.supply.user_data import validate
from provisioner.lifecycle.supply.walk import OfferWalk
from provisioner.model import Machine, Request
from provisioner.runtime.threads import side_by_side


@dataclass(frozen=True, kw_only=True)
class StartedRunner:
    label: str
    runner: str
    runner_id: int | None
    machine: Machine


def start(
    context: Context,
    requests: Sequence[Request],
    announce: Callable[[list[StartedRunner]], None] = lambda _: None,
) -> list[StartedRunner]:
    """Starts the runners, and returns one result for each in the order of the requests.

    Announce gets the results first. If it fails, the start is rolled back, since nobody would know
    of the machines.
    """
    if not requests:
        announce([])
        return []
    validate(context, requests)
    ledger = Ledger()
    registrar = Registrar(context, ledger, requests)
    rounds = _Rounds(context, ledger, registrar, requests)
    with settled_afterwards(context), closing(registrar):
        return all_or_nothing(context, ledger, rounds.run, announce)


class _Rounds:
    def __init__(
        self, context: Context, ledger: Ledger, registrar: Registrar, requests: Sequence[Request]
    ) -> None:
        self._context = context
        self._ledger = ledger
        self._registrar = registrar
        self._slots = [Slot(request) for request in requests for _ in range(request.count)]
        self._walk = OfferWalk(context, ledger, registrar)
        self._filler = SlotFiller(context, self._walk, self._slots)
        bad = BadMachines(context, self._walk, ledger)
        self._watcher = Watcher(context, ledger, self._filler, bad, self._slots)
        self._revoked: set[Claim] = set()

    def run(self) -> list[StartedRunner]:
        requests = [slot.request for slot in self._slots]
        side_by_side(self._registrar.prepare, lambda: self._walk.catalogue.check(requests))
        self._registrar.allow_for(self._walk.catalogue.known_offers())
        while True:
            self._filler.fill()
            online = self._watcher.check()
            self._ledger.check_open()
            ended_strays = self._end_strays()
            self._revoke_unwanted()
            if online and not ended_strays:
                self._warn_of_loose_ends()
                results = self._results()
                self._read_boots(results)
                return results
            self._context.clock.sleep(self._watcher.pause_s())
            self._ledger.check_open()

    def _read_boots(self, results: Sequence[StartedRunner]) -> None:
        """Reads the consoles, which say how each boot went, if anything will show that."""
        context = self._context
        if context.journal.keeps_consoles or context.journal.has_summary:
            collect_consoles(
                context, list({each.machine.id: each.machine for each in results}.values())
            )
        for started in results:
            for warning in Console(context.journal.of(started.machine).console or "").warnings:
                context.log.warn(f"{started.label}: {warning}")

    def _end_strays(self) -> bool:
        strays = self._filler.end_strays(self._ledger)
        for record in (record for record in strays if record.phase is not Phase.ENDED):
            raise ProvisionerError(f"Could not terminate {record.machine}: {record.failure}")
        return bool(strays)

    def _revoke_unwanted(self) -> None:
        """Each is tried once, since its machine is gone and stop will try again."""
        new = {claim for claim in self._ledger.claims() if not claim.wanted} - self._revoked
        self._revoked |= new
        revoke_unwanted(self._context, new, FEW_TRIES)

    def _warn_of_loose_ends(self) -> None:
        for claim in self._ledger.claims():
            if claim.unsettled:
                remedy = self._context.settings.front_end.choose(
                    action="the stop step ends it", command="'provisioner list' shows it"
                )
                self._context.log.warn(
                    f"A launch in {claim.unsettled} got no answer, and no machine of it was "
                    f"found. If there is one, {remedy}."
                )
            if claim.registered and not claim.wanted:
                self._context.log.warn(f"The unused registration {claim.name} is left to stop.")

    def _results(self) -> list[StartedRunner]:
        return [
            StartedRunner(
                label=slot.request.name,
                runner=runner.name,
                runner_id=runner.claim.runner_id,
                machine=slot.record.machine,
            )
            for slot in self._slots
            if slot.record
            for runner in slot.record.runners
        ]
