"""The init command: it makes a plan, shows it, carries it out, and says what is left."""

import sys
from typing import TYPE_CHECKING, Any

import click

from provisioner.app.cli import flags
from provisioner.app.cli.invocation import Invocation, invoked
from provisioner.app.git import git
from provisioner.app.init.dialogue import Dialogue
from provisioner.app.init.organization import ITS_OWNER
from provisioner.app.init.steps import State, Step, describe_step, steps_text
from provisioner.app.prepare import is_dry_run
from provisioner.errors import InputError, ProvisionerError, explain

if TYPE_CHECKING:
    from provisioner.app.init.planning import Plan


@click.command()
@flags.gpu
@click.option("--style", metavar="STYLE", help="start-stop or dispatcher.")
@flags.aws_region("Where the machines run.")
@flags.profile
@flags.repository
@click.option(
    "--action",
    metavar="OWNER/REPO@SHA",
    help="For the workflows. [default: where this copy was installed from]",
)
@click.option(
    "--trust",
    metavar="CONTEXT",
    multiple=True,
    help="Let these jobs have the role too, such as pull_request or environment:gpu.",
)
@flags.budget
@click.option("--webhook/--no-webhook", default=None, help="Wake the dispatcher only when needed.")
@click.option(
    "--organization",
    metavar="[NAME]",
    is_flag=False,
    flag_value=ITS_OWNER,
    help="Serve every repository of this one's organization.",
)
@click.option("--no-organization", is_flag=True, help="Go back to serving only this repository.")
@click.option("--shell", is_flag=True, help="Make an instance profile for 'provisioner shell'.")
@flags.app_id
@flags.app_key
@click.option("--stack-name", metavar="NAME", help="[default: provisioner-OWNER-NAME]")
@flags.dry_run
@click.option("--yes", "-y", is_flag=True, help="Take each default. No file is replaced.")
@flags.as_json
def init(**options: Any) -> None:
    """Set a repository up for GPU jobs on EC2.

    Run it in a clone. It shows its plan and asks. It then makes an environment on GitHub and a role
    on AWS, stores a token, writes the workflows, and requests any quota that is lacking. You can
    run it again. It uses your AWS login, and that of gh or GH_TOKEN. It takes the token to store
    from RUNNER_PAT, or asks for it.

    \b
    Examples:
      provisioner init
      provisioner init --gpu H100 --style dispatcher --region us-west-2 --dry-run
      provisioner init --organization --github-app-id 4242 --github-app-key app.pem
    """
    # The planner loads boto3, which --help does not need.
    from provisioner.app.init.planning import Planner

    # False is an answer too, and would otherwise read as no value.
    options["webhook"] = None if options["webhook"] is None else str(options["webhook"])
    with invoked(options, needs_a_login=True) as call:
        dry_run, log = is_dry_run(call.inputs), call.process.log
        dialogue = Dialogue(log, can_ask=sys.stdin.isatty() and not options["yes"])
        if not (dialogue.can_ask or options["yes"] or dry_run):
            raise InputError(
                "Init asks before it changes anything, and has no terminal.",
                "Add --yes, or --dry-run to see its plan.",
            )
        plan = Planner(call.inputs, call.process, dialogue).plan()
        if dry_run:
            _show(call, plan, f"{_plan_text(plan)}\nThis was a dry run: nothing was changed.")
        elif not _in(plan, State.TO_DO):
            _show(call, plan, f"Init has nothing to do.\n{steps_text(plan.steps)}")
        else:
            log.info(_plan_text(plan))
            if not dialogue.agrees("Go ahead?", default=not dialogue.can_ask):
                raise click.Abort
            plan.webhook.ask(dialogue)
            if plan.token:
                plan.token.ask(dialogue)
            _carry_out(call, plan)
            _show(call, plan, _next_text(plan))


def _in(plan: "Plan", *states: State) -> list[Step]:
    return [step for step in plan.steps if step.state in states]


def _show(call: Invocation, plan: "Plan", text: str) -> None:
    call.show(list(map(describe_step, plan.steps)), text)


def _plan_text(plan: "Plan") -> str:
    lines = [f"The plan for {plan.repository.name} and the AWS account {plan.account}:"]
    lines.append(steps_text(plan.steps))
    if plan.first_machine:
        lines.append(f"A job will first try {plan.first_machine}.")
    return "\n".join(lines)


def _carry_out(call: Invocation, plan: "Plan") -> None:
    process = call.process
    try:
        with call.working():
            for step in _in(plan, State.TO_DO):
                process.interrupt.check("Init")
                process.log.waiting(step.text.partition(". ")[0].partition("\n")[0])
                instead = process.interrupt.run("Init", step.do)
                step.state = State.DONE
                if isinstance(instead, Step):
                    step.state, step.text = instead.state, instead.text
    except Exception as error:
        _show(call, plan, f"Init stopped. This is where it stands:\n{steps_text(plan.steps)}")
        raise ProvisionerError(explain(error), "Run init again to do the rest.") from None


def _next_text(plan: "Plan") -> str:
    done, left = len(_in(plan, State.DONE)), _in(plan, State.BY_HAND)
    branch = plan.repository.default_branch
    lines = [f"Done: {done} {'step' if done == 1 else 'steps'}."]
    if left:
        lines += ["These are left:", steps_text(left)]
    lines += [
        "To try a machine now, which costs a few minutes of its time:",
        "  provisioner doctor --live",
    ]
    if git("status", "--porcelain", "--", ":/.github"):
        lines.append(f"Commit .github/ and push it. Each push to {branch} then runs the GPU job.")
    return "\n".join(lines)
