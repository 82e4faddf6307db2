"""The door from a terminal."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import click

from provisioner import __version__, launch, teardown
from provisioner.actions import run_action
from provisioner.context import Context
from provisioner.errors import InputError, ProvisionerError, explain
from provisioner.inputs.fields import Fields
from provisioner.inputs.text import decode
from provisioner.log import Log
from provisioner.modes import Process, prepare_start, prepare_stop
from provisioner.report import describe_machine, describe_runners
from provisioner.selection import Rest, Selection

F = TypeVar("F", bound=Callable[..., Any])


def _shared_options(command: F) -> F:
    for option in (
        click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
        click.option("--organization", metavar="NAME", help="Runners belong to this organization."),
        click.option(
            "--run", metavar="ID", help="The workflow run. [default: GITHUB_RUN_ID, or manual]"
        ),
        click.option("--repository", metavar="OWNER/NAME", help="[default: GITHUB_REPOSITORY]"),
        click.option(
            "--file", "-f", metavar="PATH", help="Read the list from a file, or - for stdin."
        ),
        click.option("--runs-on-list", metavar="TEXT", help="The entries, as JSON or YAML."),
    ):
        command = option(command)
    return command


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="provisioner")
def main() -> None:
    """Get a GPU machine for a CI job, and always tear it down.

    The GitHub token is read from GH_TOKEN or GITHUB_TOKEN, and AWS credentials from boto3's usual
    chain. Exit status: 0 done, 1 failed, 2 bad input.
    """


@main.command()
@_shared_options
@click.option("--label", metavar="LABEL", help="For entries with no runs-on.")
@click.option("--region", metavar="REGION", help="[default: AWS_REGION, or us-east-1]")
@click.option("--max-lifetime", metavar="DURATION", help="Power off after this long. [default: 6h]")
@click.option("--runner-group-id", metavar="NUMBER", help="[default: 1]")
def start(as_json: bool, **options: str | None) -> None:
    """Launch machines and wait until their runners are online.

    \b
    Examples:
      provisioner start --repository acme/kernels -f runners.yml
      provisioner start --repository acme/kernels --label my-gpu \\
        --runs-on-list '{aws-type: g5.xlarge, aws-ami: ami-0123456789abcdef0}'
    """
    with _reporting(_terminal(options)) as process:
        inputs = _inputs(options, process.environ)
        if "runs-on-list" not in inputs:
            raise InputError(
                "There is nothing to start. Give entries with --runs-on-list or --file."
            )
        with process.interrupt.listening():
            started = launch.start(*prepare_start(inputs, process))
        if as_json:
            click.echo(json.dumps(describe_runners(started), indent=2))
        else:
            for item in started:
                Log(sys.stdout).info(f"{item.label} is online on {item.machine}")


@main.command()
@click.argument("ids", nargs=-1, metavar="[INSTANCE_ID]...")
@_shared_options
@click.option("--label", "labels", metavar="LABEL", multiple=True, help="May be repeated.")
@click.option("--region", metavar="REGIONS", help="One, a comma-separated list, or all.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
def stop(
    ids: tuple[str, ...], labels: tuple[str, ...], yes: bool, as_json: bool, **options: str | None
) -> None:
    """End machines of one run, and remove their registrations.

    Select them by id, --label or the list that start was given. --run alone selects all of that
    run's machines; those started from a terminal are of the run 'manual'.

    \b
    Examples:
      provisioner stop --repository acme/kernels --label my-gpu
      provisioner stop --repository acme/kernels --run 9000000001 --region all --yes
    """
    with _reporting(_terminal(options)) as process:
        selectors = {"ec2-instance-id": ",".join(ids), "label": ",".join(labels)}
        inputs = _inputs(options | selectors, process.environ)
        context, selection = prepare_stop(inputs, process)
        if not any(key in inputs for key in (*selectors, "runs-on-list")):
            if not options["run"]:
                raise InputError(
                    "Nothing is selected. Give an instance id, --label, --file or --run."
                )
            selection = replace(selection, rest=Rest.END)
        if not yes:
            _confirm(context, selection)
        with process.interrupt.listening():
            stopped = teardown.stop(context, selection)
        if as_json:
            result = {
                "ended": list(map(describe_machine, stopped.ended)),
                "spared": list(map(describe_machine, stopped.spared)),
                "registrations": stopped.registrations,
            }
            click.echo(json.dumps(result, indent=2))


@main.command()
def action() -> None:
    """Run as a workflow step, with the inputs in PROVISIONER_INPUTS."""
    process = Process(environ=os.environ, log=Log(sys.stdout, annotate=True))
    with process.interrupt.listening(), _reporting(process):
        run_action(process)


@main.command()
def demo() -> None:
    """Start and stop a runner in a simulation. Needs no account."""
    with _reporting(Process(environ={}, log=Log(sys.stdout))) as process:
        try:
            from provisioner.demo import run_demo

            run_demo(process.log)
        except ModuleNotFoundError as error:
            raise ProvisionerError(
                f"The demo needs the 'demo' extra ({error.name} is missing). "
                "In a clone of the project, run: pip install '.[demo]'"
            ) from None


@contextmanager
def _reporting(process: Process) -> Iterator[Process]:
    try:
        yield process
    except click.Abort:
        raise
    except Exception as error:
        process.log.error(explain(error))
        sys.exit(error.exit_status if isinstance(error, ProvisionerError) else 1)


def _terminal(options: Mapping[str, str | None]) -> Process:
    flags = {"GITHUB_REPOSITORY": options["repository"], "GITHUB_RUN_ID": options["run"]}
    environ = {**os.environ, **{name: value for name, value in flags.items() if value}}
    return Process(environ=environ, log=Log(sys.stderr))


def _inputs(options: Mapping[str, str | None], environ: Mapping[str, str]) -> Fields:
    values = dict(options)
    values["aws-region"] = values.pop("region")
    # Never a flag: other users can read a command line.
    values["github-token"] = environ.get("GH_TOKEN") or environ.get("GITHUB_TOKEN")
    if path := values.pop("file"):
        if values["runs_on_list"]:
            raise InputError("Both --file and --runs-on-list were given. Give one.")
        try:
            data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
        except OSError as error:
            raise InputError(f"--file {path!r} cannot be read: {error.strerror}.") from None
        values["runs_on_list"] = decode(f"--file {path!r}", data)
    return Fields("Input", values)


def _confirm(context: Context, selection: Selection) -> None:
    if not sys.stdin.isatty():
        raise InputError("Stop asks before it ends anything, and there is no terminal. Add --yes.")
    machines = teardown.preview(context, selection)
    for machine in machines:
        context.log.info(f"  {machine} {machine.lease.label if machine.lease else ''}")
    if not machines:
        context.log.info("No running machine matches so far; stop may find one in another region.")
    click.confirm("End the selected machines?", abort=True, err=True)
