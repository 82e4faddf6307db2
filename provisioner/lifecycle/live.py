"""Proves an entry for real: starts its cheapest machine, waits for the runner, and stops it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from provisioner.boot.console import Console
from provisioner.errors import ProvisionerError
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.journal import MachineHistory
from provisioner.lifecycle.prices import await_prices
from provisioner.lifecycle.start import start
from provisioner.lifecycle.stop import stop
from provisioner.lifecycle.supply.offers import SHORTEST_LIFE_S
from provisioner.model import Area, Check, CheckStatus, Machine, Market, Request, Source
from provisioner.model.selection import Selection
from provisioner.runtime.clock import format_duration

# If this process is killed, the machine powers off this long after its time to boot.
_SPARE_LIFE_S = 300
# A cloud shows a console some time after it was written.
_CONSOLE_PAUSES_S = (0, 2, 4, 8, 16)
_LAST_STEP = "runner"
_PRICES_WITHIN_S = 5
# EC2 and Compute Engine both bill a machine for a minute at least.
_LEAST_BILLED_S = 60


def as_trial(context: Context, entry: Request) -> Request:
    """Returns a request for one short-lived machine of the entry, which no job can ask for."""
    return Request(
        labels=(context.settings.run.new_label(),),
        common_labels=False,
        one_job=entry.one_job,
        cheapest_first=True,
        sources=tuple(_short_lived(context, source) for source in entry.sources),
    )


def _short_lived(context: Context, source: Source) -> Source:
    limits, types = source.limits, source.types
    # A type that is chosen for a GPU may be bare metal. Start reports whatever goes wrong here.
    with suppress(ProvisionerError):
        types = tuple(offer.machine_type for offer in context.backend(source.place).offers(source))
    boot_s = max(map(limits.boot_s_of, types), default=limits.boot_s)
    lifetime_s = min(limits.lifetime_s, max(boot_s + _SPARE_LIFE_S, SHORTEST_LIFE_S))
    return replace(source, limits=replace(limits, lifetime_s=lifetime_s), cache=())


def prove(context: Context, name: str, trial: Request) -> list[Check]:
    """Returns what was found. However it goes, the machine is stopped before this returns."""
    context.journal.keeps_prices = True
    earlier = len(context.journal.histories)
    try:
        [started] = start(context, [trial])
    except ProvisionerError as error:
        checks = [Check.failed("launch", error)]
    else:
        history = context.journal.of(started.machine)
        try:
            checks = [_launch(history), *_boot(context, started.machine)]
        finally:
            stopped = _stop(context, started.machine)
        checks.append(stopped)
    checks += _cost(context, context.journal.histories[earlier:])
    return [replace(check, name=f"{name}, live: {check.name}") for check in checks]


def _launch(history: MachineHistory) -> Check:
    machine = history.machine
    took = format_duration(max(0, (history.online_at or 0) - machine.launched_at))
    return Check("launch", CheckStatus.OK, f"the runner on {machine} was online after {took}")


def _boot(context: Context, machine: Machine) -> list[Check]:
    context.log.waiting("Reading the console")
    try:
        console = context.interrupt.run("Doctor", lambda: _read_console(context, machine))
    except ProvisionerError as error:
        return [Check("boot steps", CheckStatus.NOT_CHECKED, error.cause.rstrip("."), error.remedy)]
    if not (seconds := console.step_seconds):
        return [Check("boot steps", CheckStatus.NOT_CHECKED, "the console does not show them yet")]
    steps = ", ".join(f"{step} {took_s:.1f}s" for step, took_s in seconds.items())
    checks = [Check("boot steps", CheckStatus.OK, steps)]
    if console.gpus:
        driver = f", with driver {console.driver}" if console.driver else ""
        checks.append(Check("GPU", CheckStatus.OK, f"found {console.gpus}{driver}"))
    return checks + [Check("boot", CheckStatus.WARNING, warning) for warning in console.warnings]


def _read_console(context: Context, machine: Machine) -> Console:
    console = Console("")
    for pause_s in _CONSOLE_PAUSES_S:
        context.clock.sleep(pause_s)
        console = Console(context.backend(machine.place).diagnostics(machine))
        if console.last_step == _LAST_STEP:
            break
    return console


def _stop(context: Context, machine: Machine) -> Check:
    selection = Selection(area=Area((machine.place,)), ids=frozenset([machine.id]), force=True)
    try:
        with context.log.muted():  # The check says the same.
            stopped = stop(context, selection)
    except ProvisionerError as error:
        return Check.failed("stop", error)
    if not stopped.registrations:
        fix = "GitHub drops it by itself within 14 days."
        return Check("stop", CheckStatus.WARNING, f"{machine.id} is ended, but not its runner", fix)
    return Check("stop", CheckStatus.OK, f"{machine.id} is ended, and its runner is removed")


def _cost(context: Context, histories: Sequence[MachineHistory]) -> list[Check]:
    """Counts the machines that failed to boot too, since they are billed."""
    billed = [history for history in histories if history.machine.market is not Market.OWN]
    if not billed:
        return []
    await_prices(context.journal, 0 if context.interrupt.name else _PRICES_WITHIN_S)
    usd = seconds = 0.0
    for history in billed:
        if history.usd_an_hour is None:
            return [Check("cost", CheckStatus.NOT_CHECKED, "a price could not be read")]
        lived_s = (history.ended_at or context.clock.now()) - history.machine.launched_at
        seconds += lived_s
        usd += history.usd_an_hour * max(lived_s, _LEAST_BILLED_S) / 3600
    detail = f"about ${usd:.2f} for {format_duration(seconds)} of machine time, without the disk"
    return [Check("cost", CheckStatus.OK, detail)]
