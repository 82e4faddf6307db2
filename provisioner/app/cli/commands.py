"""The commands and their flags."""

import json
import shlex
import shutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import click

from provisioner import __version__
from provisioner.app import prepare, report
from provisioner.app.action import run_step
from provisioner.app.cli import flags
from provisioner.app.cli.doctor import doctor
from provisioner.app.cli.init import init
from provisioner.app.cli.invocation import Invocation, invoked, reporting
from provisioner.app.cli.offers import offers
from provisioner.app.cli.shell import logs, shell
from provisioner.app.cli.spend import spend
from provisioner.app.cli.stopping import stop_by_hand
from provisioner.app.evidence import keeping_evidence, summarizing
from provisioner.app.evidence.record import describe_jobs
from provisioner.app.offer_tables import DryRun
from provisioner.app.serving import Serving
from provisioner.errors import InputError, ProvisionerError
from provisioner.inputs.bad_settings import BadSettings
from provisioner.inputs.selectors import read_regions
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.held import Holds
from provisioner.lifecycle.prices import ask_prices, await_prices
from provisioner.lifecycle.reap import reap as reap_machines
from provisioner.lifecycle.run import run
from provisioner.lifecycle.search import live_machines, survey
from provisioner.lifecycle.start import StartedRunner
from provisioner.lifecycle.start import start as start_runners
from provisioner.model import Request
from provisioner.runtime.log import Log

_PRICES_WITHIN_S = 5


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="provisioner")
def main() -> None:
    """Get a GPU machine for a CI job, and always tear it down.

    The GitHub token is read from GH_TOKEN or GITHUB_TOKEN, and AWS credentials from boto3's usual
    chain. Exit status: 0 done, 1 failed, 2 bad input.

    \b
    Examples:
      provisioner demo
      provisioner init
      provisioner list --region all
      eval "$(_PROVISIONER_COMPLETE=bash_source provisioner)"   # or zsh_source
    """


main.add_command(doctor)
main.add_command(init)
main.add_command(logs)
main.add_command(offers)
main.add_command(shell)
main.add_command(spend)


def _show_plan(call: Invocation, context: Context, mode: str, requests: Sequence[Request]) -> None:
    with context.log.showing_progress():
        planned = DryRun.of(context, mode, requests)
    call.show(planned.data, planned.text)


@main.command()
@flags.shared(region="For entries that name none.")
@flags.run_id
@flags.group
@flags.dry_run
@flags.evidence
@flags.gpu
@flags.capacity_wait
@click.option("--max-hourly-price", metavar="USD", help="Launch nothing dearer.")
@flags.label
@flags.lifetime
@flags.idle_timeout
@flags.max_cost
@flags.budget
@flags.allow_forks
@flags.hold
def start(**options: Any) -> None:
    """Launch machines and wait until their runners are online.

    \b
    Examples:
      provisioner start -f runners.yml --dry-run
      provisioner start --repository acme/kernels --gpu L4 --label my-gpu
    """
    with invoked(options) as call, keeping_evidence("start", call.inputs, call.process):
        if "runs-on-list" not in call.inputs and "gpu" not in call.inputs:
            raise InputError("There is nothing to start.", "Give --gpu, --runs-on-list or --file.")
        context, order = prepare.prepare_start(call.inputs, call.process)
        if prepare.is_dry_run(call.inputs):
            _show_plan(call, context, "start", order.requests)
            return
        with call.process.interrupt.listening(), ExitStack() as progress:
            progress.enter_context(context.log.showing_progress())

            def announce(started: list[StartedRunner]) -> None:
                progress.close()
                lines = (report.online_line(item, context.journal) for item in started)
                call.show(report.describe_runners(started), "\n".join(lines))

            start_runners(context, order.requests, announce)


@main.command()
@click.argument("ec2_instance_id", nargs=-1, metavar="[INSTANCE_ID]...")
@click.option("--label", metavar="LABEL", multiple=True, help="May be repeated.")
@flags.run_id
@click.option("--all", is_flag=True, help="Every machine of the repository.")
@flags.yes
@click.option("--env-file", "env", metavar="FILE", help="Hide its values in a log that is fetched.")
@click.option("--force", is_flag=True, help="Even a runner that is busy with another run's job.")
@flags.dry_run
@flags.evidence
@flags.shared()
def stop(**options: Any) -> None:
    """End machines, and remove their registrations.

    Select them by id, --label, --run, --all, or the list that start was given. --run also narrows
    the others; machines started from a terminal are of the run 'manual'. A machine with no lease
    of this repository is refused.

    \b
    Examples:
      provisioner stop i-0123456789abcdef0
      provisioner stop --run 9000000001 --region all --yes
    """
    with (
        invoked(options) as call,
        keeping_evidence("stop", call.inputs, call.process),
        prepare.cleaning_despite_bad_settings(call.process),
    ):
        stop_by_hand(call)


@main.command()
@click.option(
    "--workflow", "workflows", metavar="NAME", multiple=True, help="May be repeated, or all."
)
@flags.repositories
@click.option("--forever", is_flag=True, help="Go on when nothing is queued.")
@flags.group
@flags.dry_run
@flags.evidence
@click.option("--capacity-wait", metavar="DURATION", help="Then cancel the run. [default: 30m]")
@flags.lifetime
@flags.idle_timeout
@flags.max_cost
@flags.budget
@flags.allow_forks
@flags.hold
@flags.shared(region="For entries that name none.")
def serve(**options: Any) -> None:
    """Give each queued job a machine.

    The entries are in .github/runners.yml, unless you give others.

    \b
    Examples:
      provisioner serve --forever --workflow CI
      provisioner serve --forever --repositories all -f runners.yml
    """
    options["workflows"] = json.dumps(options["workflows"]) if options["workflows"] else None
    # A standing serve starts afresh every few hours.
    while True:
        with invoked(options) as call, keeping_evidence("serve", call.inputs, call.process):
            serving = Serving(call.inputs, call.process)
            if serving.is_dry_run:
                _show_plan(call, serving.context, "serve", serving.options.entries)
                return
            with call.working():
                serving.run()
            if not serving.options.forever:
                call.show(describe_jobs(call.process.journal, call.process.clock.now()))
                return
            options |= {"file": None, "runs_on_list": serving.last_good_list}


@main.command("run")
@click.argument("words", nargs=-1, metavar="[-- PROGRAM [ARGUMENT]...]")
@click.option("--command", "-c", metavar="BASH", help="In place of a program and its arguments.")
@click.option("--sync", metavar="PATH", multiple=True, help="Send this path or glob. [default: .]")
@click.option("--collect", metavar="PATH", multiple=True, help="Fetch this into --evidence-dir.")
@click.option("--env-file", "env", metavar="FILE", help="KEY=value lines; - for stdin.")
@flags.evidence
@flags.gpu
@flags.capacity_wait
@flags.label
@flags.lifetime
@flags.hold
@flags.run_id
@flags.dry_run
@flags.shared()
def run_command(words: tuple[str, ...], **options: Any) -> None:
    """Run a command on a cluster or a host, and exit as it did.

    \b
    Examples:
      provisioner run --runs-on-list '{ssh-host: gpu-1}' --gpu L4 -- make test
      provisioner run -f cluster.yml --collect build.log --evidence-dir out -c './build >build.log'
    """
    both = bool(words and options["command"])
    options["command"] = options["command"] or shlex.join(words)
    with invoked(options) as call, keeping_evidence("run", call.inputs, call.process):
        if both:
            raise InputError("Both --command and a program were given.", "Give one.")
        context, request, work = prepare.prepare_run(call.inputs, call.process)
        if prepare.is_dry_run(call.inputs):
            _show_plan(call, context, "run", [request])
            return
        status = 1
        try:
            with call.working():
                run(context, request, work)
            status = 0
        except ProvisionerError as error:
            status = error.exit_status
            raise
        finally:
            machines = [report.describe_machine(a.machine) for a in context.journal.histories]
            call.show({"status": status, "machine": machines[-1] if machines else None})


@main.command("list")
@flags.all_repositories
@flags.shared()
def list_machines(**options: Any) -> None:
    """Show the machines that have a lease.

    \b
    Examples:
      provisioner list
      provisioner list --region all --all-repositories --json
    """
    with invoked(options) as call:
        context, area = prepare.prepare_survey(call.inputs, call.process)
        with context.log.showing_progress():
            found = survey(context, area)
        every, now = options["all_repositories"], context.clock.now()
        machines = live_machines(found, None if every else context.settings.repository)
        context.journal.keeps_prices = True
        ask_prices(context, machines)
        for record in Holds(context).held_among(machines):
            context.journal.of(record.machine).held_until = record.held_until
        await_prices(context.journal, _PRICES_WITHIN_S)
        histories = context.journal.histories
        width = shutil.get_terminal_size().columns
        table = report.machines_text(histories, now, with_repository=every, width=width)
        if not machines and found.searched:
            whose = "" if every else f" of {context.settings.repository}"
            context.log.info(f"No machine{whose} in {', '.join(map(str, found.searched))}.")
        call.show([report.describe_listed(h, now) for h in histories], table if machines else "")
        prepare.fail_on(found.problems)


@main.command()
@flags.repositories
@flags.all_repositories
@flags.dry_run
@click.option("--rescue", is_flag=True, help="Re-run a run whose job waits for a lost machine.")
@flags.shared()
def reap(**options: Any) -> None:
    """End machines that have expired, are stopped, or whose run is over.

    It searches every region, unless --region names some.

    \b
    Examples:
      provisioner reap --dry-run
      provisioner reap --region us-east-1,us-west-2
    """
    with (
        invoked(options) as call,
        summarizing("reap", call.process) as findings,
        prepare.cleaning_despite_bad_settings(call.process),
    ):
        # A mistake in a flag fails at once, since a person is there to correct it.
        read_regions(call.inputs, BadSettings())
        with call.working():
            context, asked = prepare.prepare_reap(call.inputs, call.process)
            reaped = reap_machines(context, asked)
        findings.add_reaped(reaped, dry_run=asked.dry_run)
        findings.add_spending(context)
        verdicts = list(map(report.describe_verdict, reaped.verdicts))
        queued = list(map(report.describe_queued, reaped.queued))
        call.show({"verdicts": verdicts, "queued": queued, "problems": reaped.problems})
        prepare.fail_on(reaped.problems)


@main.command()
def action() -> None:
    """Run as a workflow step, with the inputs in PROVISIONER_INPUTS.

    \b
    Examples:
      PROVISIONER_INPUTS='{"mode": "reap", "dry-run": "true"}' provisioner action
    """
    sys.exit(run_step())


@main.command()
@flags.as_json
def demo(**options: Any) -> None:
    """Start, stop and serve in a simulation. Needs no account.

    \b
    Examples:
      provisioner demo
    """
    log = Log(sys.stderr if options["json"] else sys.stdout)
    with reporting(log):
        try:
            from provisioner.app.demo import run_demo

            result = run_demo(log)
        except ModuleNotFoundError as error:
            raise ProvisionerError(
                f"The demo needs the 'demo' extra ({error.name} is missing).",
                "In a clone of the project, run: pip install '.[demo]'",
            ) from None
        if options["json"]:
            click.echo(json.dumps(result, indent=2))
