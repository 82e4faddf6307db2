"""Sends runners to shared machines, through the store or through the cloud's own mailbox."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from provisioner.backends import kind_of
from provisioner.boot import mailbox
from provisioner.errors import InputError, ProvisionerError, Transient
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.supply.record import MachineRecord, RunnerRecord
from provisioner.model import Offer, Request, RunnerFiles, Source
from provisioner.model.store import Link, key_of

_OBJECT = "mailbox"


def has_a_mailbox(source: Source) -> bool:
    """A cluster divides its nodes itself, and a host is shared by leases of one job each."""
    return source.is_shared and not kind_of(source.place).has_queue


def needs_the_store(source: Source) -> bool:
    return has_a_mailbox(source) and not kind_of(source.place).has_own_mailbox


def check_the_store(context: Context, requests: Sequence[Request]) -> None:
    """Raises if a store that is needed is missing or closed to us. An outage may yet pass."""
    if any(needs_the_store(source) for request in requests for source in request.sources):
        with suppress(Transient):
            context.store().reach()


def refuse_without_a_store(context: Context, source: Source) -> None:
    if needs_the_store(source) and not (context.settings.store or source.is_only_priced):
        setting = context.settings.front_end.name_of("store")
        raise InputError(
            f"'share' needs a store on {kind_of(source.place).title}, and {setting} is not set.",
            "Set it to the bucket that 'provisioner init' makes, as s3://BUCKET.",
        )


def mailbox_link(context: Context, offer: Offer, machine_name: str, lasts_s: float) -> Link:
    if needs_the_store(offer.source):
        return context.store().link(key_of(machine_name, _OBJECT), lasts_s)
    return context.cloud(offer.place).mailbox_link()


@dataclass
class Outbox:
    """This writes one machine's mailbox. Runners that come during a write all go in the next."""

    _lock: threading.Lock = field(default_factory=threading.Lock)
    _unsent: dict[RunnerRecord, RunnerFiles] = field(default_factory=dict, repr=False)
    _sent: set[RunnerRecord] = field(default_factory=set)

    def send(
        self, context: Context, record: MachineRecord, runner: RunnerRecord, files: RunnerFiles
    ) -> None:
        self._unsent[runner] = files
        with self._lock:
            if runner not in self._unsent:
                return
            try:
                if record.is_closed:
                    raise ProvisionerError("It takes no more jobs.")
                self._write(context, record, dict(self._unsent))
            except ProvisionerError:
                record.is_closed = True
                del self._unsent[runner]
                raise

    def _write(
        self, context: Context, record: MachineRecord, batch: dict[RunnerRecord, RunnerFiles]
    ) -> None:
        new = {runner.name: files for runner, files in batch.items()}
        done = {runner for runner in self._sent if runner.was_online or not runner.claim.wanted}
        place = record.machine.place

        def change(text: str) -> str:
            return mailbox.changed(text, new, [runner.name for runner in done], context.clock.now())

        if kind_of(place).has_own_mailbox:
            context.cloud(place).change_mailbox(record.machine, change)
        else:
            context.store().change(key_of(record.lease.runner, _OBJECT), change)
        self._sent = (self._sent - done) | batch.keys()
        for runner in batch:
            del self._unsent[runner]
