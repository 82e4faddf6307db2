"""The flags that several commands have."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


as_json = click.option("--json", is_flag=True, help="Print the result as JSON.")
gpu = click.option("--gpu", metavar="MODEL[:COUNT]", help="Such as L4, H100:2 or L4,A10G.")
run_id = click.option("--run", metavar="ID", help="A workflow run, or manual.")
group = click.option("--runner-group-id", metavar="NUMBER", help="[default: 1]")
dry_run = click.option("--dry-run", is_flag=True, help="Say what would be done, and do nothing.")
yes = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
evidence = click.option("--evidence-dir", metavar="FOLDER", help="Keep a record and consoles here.")
all_repositories = click.option(
    "--all-repositories", is_flag=True, help="Not only this repository's machines."
)
repositories = click.option(
    "--repositories", metavar="NAMES", multiple=True, help="Of the same organization, or all."
)
capacity_wait = click.option(
    "--capacity-wait", metavar="DURATION", help="Keep trying while all is taken. [default: 0]"
)
label = click.option("--label", metavar="LABEL", help="For entries with no runs-on.")
lifetime = click.option(
    "--max-lifetime", metavar="DURATION", help="End after this long. [default: 6h30m in a cloud]"
)
idle_timeout = click.option(
    "--idle-timeout", metavar="DURATION", help="End if no job comes for this long. [default: 1h]"
)
max_cost = click.option("--max-cost", metavar="USD", help="End a machine before it costs more.")
hold = click.option(
    "--hold-on-failure", metavar="DURATION", help="Keep it for a shell if it fails."
)
allow_forks = click.option("--allow-forks", is_flag=True, help="Let a fork's job take a runner.")
repository = click.option(
    "--repository", metavar="OWNER/NAME", help="[default: GITHUB_REPOSITORY, or the git remote]"
)
store = click.option(
    "--store",
    metavar="s3://BUCKET",
    envvar="PROVISIONER_STORE",
    help="[default: PROVISIONER_STORE]",
)
budget = click.option(
    "--monthly-budget", metavar="USD", help="For all the store's machines, or none."
)
app_id = click.option("--github-app-id", metavar="ID", help="A GitHub App, in place of a token.")
app_key = click.option("--github-app-key", metavar="FILE", help="The file of its private key.")
profile = click.option("--profile", metavar="NAME", help="An AWS profile.")


def aws_region(meaning: str) -> Callable[[F], F]:
    default = "[default: AWS_REGION, the profile's, or us-east-1]"
    return click.option("--region", "aws_region", metavar="REGION", help=f"{meaning} {default}")


def shared(
    region: str = "One, a comma-separated list, or all.", *, with_json: bool = True
) -> Callable[[F], F]:
    options = (
        click.option("--runs-on-list", metavar="TEXT", help="The entries, or a path to them."),
        click.option(
            "--file", "-f", type=click.Path(readable=False), help="The entries; - for stdin."
        ),
        repository,
        app_id,
        app_key,
        click.option("--organization", metavar="NAME", help="Runners belong to this organization."),
        aws_region(region),
        profile,
        store,
        click.option("--ssh-config", metavar="FILE", help="In place of ~/.ssh/config."),
        *[as_json] * with_json,
    )

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate
