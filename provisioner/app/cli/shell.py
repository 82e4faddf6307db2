"""The commands that look into one machine: shell and logs."""

import sys
from typing import Any

import click

from provisioner.app import prepare, report
from provisioner.app.cli import flags
from provisioner.app.cli.invocation import Invocation, invoked
from provisioner.errors import InputError, ProvisionerError
from provisioner.inputs.bad_settings import BadSettings
from provisioner.inputs.machine_ids import read_ids
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.held import Holds
from provisioner.lifecycle.search import Survey, live_machines, survey
from provisioner.model import Machine, State
from provisioner.runtime.clock import format_time


class _WithACommand(click.Command):
    """Click drops the "--", and could then not tell an id from the command's first word."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:at])
        ctx.params["words"] = args[at + 1 :]
        return rest


@click.command(cls=_WithACommand)
@click.argument("ec2_instance_id", nargs=-1, metavar="[ID] [-- PROGRAM [ARGUMENT]...]")
@flags.shared(with_json=False)
def shell(words: list[str], **options: Any) -> None:
    """Open a shell on a machine, as its job's user.

    It begins in the job's folder, with its GPUs. With no id, it takes the only held machine.

    \b
    Examples:
      provisioner shell
      provisioner shell i-0123456789abcdef0 -- nvidia-smi
    """
    with invoked(options) as call:
        if len(options["ec2_instance_id"]) > 1:
            raise InputError("Shell takes one id.", "Put -- before a command.")
        with call.process.log.showing_progress():
            context, found, named = _find(call)
            machine = named or _only_held_one(context, found)
        if machine.state is not State.RUNNING:
            raise ProvisionerError(
                f"{machine} is {machine.state.value}, so it has no shell.",
                "'provisioner logs' may say why.",
            )
        has_terminal = sys.stdin.isatty() and sys.stdout.isatty()
        backend = context.backend(machine.place)
        sys.exit(backend.open_shell(machine, words, has_terminal=has_terminal))


@click.command()
@click.argument("ec2_instance_id", metavar="ID")
@click.option("--env-file", "env", metavar="FILE", help="Hide its values in a command's log.")
@flags.shared(with_json=False)
def logs(**options: Any) -> None:
    """Print the end of a machine's boot log or console.

    \b
    Examples:
      provisioner logs i-0123456789abcdef0
    """
    with invoked(options) as call:
        with call.process.log.showing_progress():
            context, _, machine = _find(call)
            if machine is None:
                raise InputError("The id is empty.", "Give one that 'provisioner list' shows.")
            text = context.backend(machine.place).diagnostics(machine)
        if not text.strip():
            context.log.info(f"{machine} has no log yet, or none any more.")
        call.show(None, text.rstrip())


def _find(call: Invocation) -> tuple[Context, Survey, Machine | None]:
    """Returns the machine that was named, if one was. The search is widened only if need be."""
    context, area = prepare.prepare_survey(call.inputs, call.process)
    ids = read_ids(call.inputs, BadSettings())
    if len(ids) > 1:
        raise InputError(f"{len(ids)} ids were given.", "Give one.")
    found = survey(context, area) if ids else Survey()
    if not any(machine.id in ids for machine in found.machines):
        found = survey(context, prepare.widened(area, context, call.inputs, call.process))
    if not ids:
        return context, found, None
    machine = next((each for each in found.machines if each.id in ids), None)
    if machine is None or machine.lease is None:
        raise _not_found(f"There is no leased machine {ids[0]}", found)
    if not machine.lease.belongs_to(context.settings.repository):
        name = machine.lease.repository
        raise InputError(f"{machine} belongs to {name}.", f"Add --repository {name}.")
    return context, found, machine


def _only_held_one(context: Context, found: Survey) -> Machine:
    live = [
        machine for machine in live_machines(found, context.settings.repository) if machine.lease
    ]
    held = Holds(context).held_among(live)
    if len(held) == 1:
        context.log.info(f"{held[0].machine} is held until {format_time(held[0].held_until or 0)}.")
        return held[0].machine
    if not live:
        raise _not_found(f"{context.settings.repository} has no machine", found)
    for record in held:
        context.journal.of(record.machine).held_until = record.held_until
    shown = [context.journal.of(machine) for machine in [r.machine for r in held] or live]
    table = report.machines_text(shown, context.clock.now(), with_repository=False)
    raise InputError(f"{len(held) or 'No'} machines are held. Give one of these ids:\n{table}")


def _not_found(cause: str, found: Survey) -> ProvisionerError:
    places = ", ".join(map(str, found.searched)) or "any place that could be searched"
    return ProvisionerError(
        "\n".join([f"{cause} in {places}.", *found.problems]),
        "A hold may be over. To look elsewhere, give --file with the runners file.",
    )
