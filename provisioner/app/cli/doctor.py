"""The doctor command, which asks before a live check spends anything."""

import sys
from contextlib import AbstractContextManager
from typing import Any

import click

from provisioner.app.cli import flags
from provisioner.app.cli.invocation import Invocation, invoked
from provisioner.app.doctor import Doctor
from provisioner.app.prepare import is_dry_run
from provisioner.app.report import describe_check
from provisioner.errors import InputError


@click.command()
@click.option("--live", is_flag=True, help="Also start and stop a real machine, which costs money.")
@click.option("--label", metavar="LABEL", multiple=True, help="With --live, only this entry.")
@flags.yes
@flags.dry_run
@flags.shared()
@flags.repositories
@flags.group
@flags.gpu
def doctor(**options: Any) -> None:
    """Check a set-up. Without --live, this spends nothing.

    The entries are in .github/runners.yml, unless you give others. --live asks first, and then
    starts each entry's cheapest machine, waits for its runner, and stops it.

    \b
    Examples:
      provisioner doctor -f runners.yml
      provisioner doctor --profile ci --region us-west-2
      provisioner doctor --live --label l4
    """
    with invoked(options) as call:
        asks = options["live"] and not options["yes"] and not is_dry_run(call.inputs)
        if asks and not sys.stdin.isatty():
            raise InputError("--live asks before it spends, and has no terminal.", "Add --yes.")
        examination = _DoctorByHand(call)
        try:
            examination.run()
        finally:
            if examination.checks:
                call.show(list(map(describe_check, examination.checks)))


class _DoctorByHand(Doctor):
    def __init__(self, call: Invocation) -> None:
        super().__init__(call.inputs, call.process)
        self._call = call

    def working(self) -> AbstractContextManager[None]:
        return self._call.working()

    def show(self, text: str) -> None:
        # JSON is printed once, at the end.
        if not self._call.as_json:
            self._call.show(None, text)

    def confirm(self) -> None:
        if "yes" not in self.inputs:
            click.confirm("Go ahead?", abort=True, err=True)
