"""The Compute Engine back end."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING

from provisioner.backends.gce import mailbox, marks, offers, parameters, shell
from provisioner.backends.gce.api import (
    CALL_OPTIONS,
    INSTALL_REMEDY,
    BadCredentials,
    GceApi,
    GceError,
    failure_of,
)
from provisioner.backends.gce.checks import Checker, read_image
from provisioner.backends.gce.instances import last_part, read_machine
from provisioner.backends.gce.launcher import Launcher, is_done
from provisioner.backends.gce.prices import Prices
from provisioner.backends.gce.quotas import KnownLimits
from provisioner.backends.gce.refusals import refusal_for
from provisioner.backends.gce.reservations import all_offers
from provisioner.backends.gce.source import NO_PROJECT, GceSource
from provisioner.backends.interface import Cloud
from provisioner.errors import InputError, ProvisionerError, Transient
from provisioner.model import (
    Check,
    EndingReason,
    Machine,
    Market,
    Offer,
    PartlyListed,
    Payload,
    Place,
    QuotaLimit,
    Refusal,
    State,
    TerminationFailure,
)
from provisioner.model.lease import Run
from provisioner.model.store import Link
from provisioner.runtime.clock import Clock
from provisioner.runtime.lines import from_a_whole_line
from provisioner.runtime.log import Log
from provisioner.runtime.retry import patiently, retrying
from provisioner.runtime.threads import gather

if TYPE_CHECKING:
    from google.cloud.compute_v1 import InstancesClient, SerialPortOutput

_LONGEST_SCRIPT = 256 * 1024
_RUN_DURATIONS_S = range(30, 120 * 86400 + 1)
_FLEX_DURATIONS_S = range(600, 7 * 86400 + 1)
_CONSOLE_BYTES = 64 * 1024
# After these operations a VM is deleted, and leaves no trace in any list.
_DELETIONS = {
    "compute.instances.preempted": EndingReason.PREEMPTED,
    "compute.instances.deferredDelete": EndingReason.DEADLINE,
    "compute.instances.hostError": EndingReason.FAULT,
    "delete": EndingReason.ASKED,
}


class _NotReady(GceError):
    pass


class GceBackend(Cloud[GceSource]):
    takes_token = True

    def __init__(self, endpoint: str | None, clock: Clock, log: Log) -> None:
        self._api = GceApi(endpoint, clock)
        self._launcher = Launcher(self._api, clock, log)
        self._prices = Prices(self._api, clock)
        self._limits = KnownLimits(self._api)
        self._clock = clock
        self._log = log
        self._disk_gb = cache(self._fit_disk)
        self._launched: dict[str, Machine] = {}

    def validate(self, source: GceSource, script: str) -> None:
        try:
            version("google-cloud-compute")
        except PackageNotFoundError:
            raise InputError("Google's client library is missing.", INSTALL_REMEDY) from None
        marks.own_labels(source)
        offers.check_types(source)
        if source.limits.lifetime_s not in _RUN_DURATIONS_S:
            raise InputError("Compute Engine cannot keep this 'max-lifetime'.", "Give 30s to 120d.")
        if (
            Market.FLEX_START in source.markets
            and source.limits.lifetime_s not in _FLEX_DURATIONS_S
        ):
            raise InputError("'gcp-flex-start' cannot keep this 'max-lifetime'.", "Give 10m to 7d.")
        if len(script) > _LONGEST_SCRIPT:
            raise InputError("'pre-runner-script' is too long for Compute Engine.", "Shorten it.")

    def offers(self, source: GceSource) -> Sequence[Offer[GceSource]]:
        return all_offers(self._api, source, self._log.warn)

    def price(self, item: Offer[GceSource] | Machine) -> float:
        return self._prices.of(item)

    def quota_limit(self, offer: Offer[GceSource], count: int) -> QuotaLimit | None:
        return self._limits.tightest(offer, count)

    def launch(self, offer: Offer[GceSource], payload: Callable[[], Payload]) -> Machine | Refusal:
        disk_gb = self._disk_gb(offer.source)
        try:
            # This loads the library, which takes seconds.
            self._api.call("Instances", lambda _: None)
            sent = payload()
            self._launcher.insert(offer, sent, disk_gb)
        except GceError as error:
            return replace(
                refusal_for(offer, error), of_credentials=isinstance(error, BadCredentials)
            )
        machine = Machine(
            id=parameters.name_for(sent),
            place=offer.place,
            state=State.PENDING,
            lease=sent.lease,
            machine_type=offer.machine_type,
            market=offer.market,
            zone=offer.zone or "",
            launched_at=self._clock.now(),
            accelerator=offer.source.accelerator,
        )
        return self._launched.setdefault(machine.id, machine)

    def mailbox_link(self) -> Link:
        return Link(mailbox.URL)

    def change_mailbox(self, machine: Machine, change: Callable[[str], str]) -> None:
        mailbox.change_mailbox(self._api, self._clock, _key(machine), change)

    def find(self, place: Place, run: Run | None = None) -> list[Machine]:
        def of_run(machines: list[Machine]) -> list[Machine]:
            return [m for m in machines if not run or (m.lease and m.lease.run.id == run.id)]

        launched = [machine for machine in list(self._launched.values()) if machine.place == place]
        try:
            listed = self._list(place, "labels.{}={}".format(*marks.MARK))
        except PartlyListed as error:
            raise PartlyListed(str(error), of_run(error.machines)) from None
        known = {machine.id for machine in listed}
        return of_run(listed + [self._unlisted(m) for m in launched if m.id not in known])

    def find_ids(self, place: Place, ids: Collection[str]) -> list[Machine]:
        names = [name for name in ids if name.startswith("provisioner-")]
        return [machine for name in names for machine in self._list(place, f"name={name}")]

    def ending_reason(self, place: Place, runner: str) -> EndingReason | None:
        asked = {"project": place.name, "filter": f'targetLink eq ".*/instances/{runner}-.*"'}
        kinds = [
            operation.operation_type
            for page in self._api.pages("GlobalOperations", asked, attempts=2)
            for scoped in page.items.values()
            for operation in scoped.operations
            if last_part(operation.target_link).startswith(runner)
        ]
        return next((ending for kind, ending in _DELETIONS.items() if kind in kinds), None)

    def terminate(self, machines: Sequence[Machine]) -> list[TerminationFailure]:
        def end(machine: Machine) -> TerminationFailure | None:
            retry = retrying(self._clock, attempts=12, on=_NotReady, longest_pause_s=5)
            try:
                patiently(self._clock, lambda: retry(self._delete, machine))
            except ProvisionerError as error:
                return TerminationFailure(machine, str(error))
            return None

        return list(filter(None, gather(end, machines)))

    def diagnostics(self, machine: Machine) -> str:
        text, start = "", -_CONSOLE_BYTES  # A negative start is counted from the end.

        def read(client: InstancesClient) -> SerialPortOutput:
            return client.get_serial_port_output({**_key(machine), "start": start}, **CALL_OPTIONS)

        for _ in range(20):
            page = self._api.call("Instances", read, attempts=2)
            text += page.contents
            if not page.contents or page.next_ in (0, start):
                break
            start = page.next_
        return from_a_whole_line(text[-_CONSOLE_BYTES:], _CONSOLE_BYTES)

    def check(
        self, place: Place, wanted: Mapping[GceSource, int] | None, sample: Payload
    ) -> list[Check]:
        return Checker(self._api, place, lambda: self.find(place)).run(wanted or {})

    def open_shell(self, machine: Machine, command: Sequence[str], *, has_terminal: bool) -> int:
        return shell.open_shell(machine, command, has_terminal=has_terminal)

    def check_shell(self, source: GceSource, *, from_here: bool) -> list[Check]:
        return shell.check_shell(source.place) if from_here else []

    def removal_command(self, machine: Machine) -> str:
        where = f"--project {machine.place} --zone {machine.zone}"
        return f"gcloud compute instances delete {machine.id} {where} --quiet"

    def _fit_disk(self, source: GceSource) -> int | None:
        least = 0
        if source.disk_gb is not None:
            with suppress(ProvisionerError):  # If the image is really missing, the launch says so.
                least = read_image(self._api, source).disk_size_gb
            if source.disk_gb < least:
                self._log.warn(
                    f"'gcp-disk' is raised from {source.disk_gb} to {least} GB, the image's size."
                )
        return source.disk_gb and max(source.disk_gb, least)

    def _list(self, place: Place, only: str) -> list[Machine]:
        if place.name == NO_PROJECT:
            raise GceError("NoProject", "No Google project is named.", "Set 'gcp-project'.")
        asked = {"project": place.name, "filter": only, "max_results": 500}

        def read() -> list[Machine]:
            machines: list[Machine] = []
            unreached: set[str] = set()
            for page in self._api.pages("Instances", asked, attempts=1):
                unreached.update(map(last_part, page.unreachables))
                for scope, scoped in page.items.items():
                    machines += [read_machine(instance, place) for instance in scoped.instances]
                    if scoped.warning.code == "UNREACHABLE":
                        unreached.add(last_part(scope))
            if unreached:
                raise PartlyListed(
                    f"{', '.join(sorted(unreached))} could not be reached.", machines
                )
            return machines

        return retrying(self._clock, attempts=4)(read)

    def _unlisted(self, machine: Machine) -> Machine:
        """Finds out why a VM is not listed. A preempted one is deleted, but a list can also lag."""
        if machine.state is State.ENDED:
            return machine
        try:
            instance = self._api.call("Instances", lambda c: c.get(_key(machine), **CALL_OPTIONS))
        except GceError as error:
            if error.code != "notFound":
                return machine
            self._launched[machine.id] = replace(machine, state=State.ENDED, state_reason="deleted")
            return self._launched[machine.id]
        return read_machine(instance, machine.place)

    def _delete(self, machine: Machine) -> None:
        try:
            operation = self._api.call(
                "Instances", lambda c: c.delete_unary(_key(machine), **CALL_OPTIONS)
            )
            # A deletion takes a minute or more, but one that is going to fail does so at once.
            if not is_done(operation):
                asked = {
                    "project": machine.place.name,
                    "zone": machine.zone,
                    "operation": operation.name,
                }
                with suppress(Transient, GceError):
                    operation = self._api.call(
                        "ZoneOperations",
                        lambda c: c.wait(asked, timeout=2, retry=None),
                        attempts=1,
                        limit_s=5,
                    )
            if failure := failure_of(operation):
                raise failure
        except GceError as error:
            if error.code in ("resourceNotReady", "RESOURCE_NOT_READY"):
                raise _NotReady(error.code, error.detail) from None
            if error.code not in ("notFound", "RESOURCE_NOT_FOUND"):
                raise


def _key(machine: Machine) -> dict[str, str]:
    return {"project": machine.place.name, "zone": machine.zone, "instance": machine.id}
