"""What the rounds of all of one serve's repositories have in common."""

from dataclasses import dataclass

from provisioner.errors import Denied
from provisioner.github.records import RunState
from provisioner.github.transport import FEW_TRIES
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.serve.inventory import Inventory
from provisioner.lifecycle.serve.read_budget import ReadBudget
from provisioner.lifecycle.serve.turns import Turns
from provisioner.lifecycle.supply.walk import LaunchLimits
from provisioner.model import ServeOptions
from provisioner.model.lease import MANUAL
from provisioner.runtime.threads import spawn


@dataclass(frozen=True)
class QueueAccess:
    token: str  # The jobs are read with this.
    budget: ReadBudget
    own: RunState | None  # This is the run that serve itself is in.


class Commons:
    def __init__(self, context: Context, options: ServeOptions) -> None:
        self.began_at = context.clock.now()
        self.inventory = Inventory(context)
        self.inventory.cover(options.entries)
        self.inventory.ask(is_active=True)
        self.limits = LaunchLimits(context)
        self.turns = Turns(context.clock, self.inventory)
        self._access = spawn(lambda: _gain_access(context))

    @property
    def access(self) -> QueueAccess:
        """Waits for GitHub, which is asked beside the rest of serve's start."""
        return self._access.result()


def _gain_access(context: Context) -> QueueAccess:
    settings = context.settings
    # A workflow's token reaches no other repository, and the other token need not reach this one.
    token = settings.token if settings.repositories and settings.token else _choose_a_token(context)
    runs, meter = context.github.runs_with(token)
    runs = context.github.runs if settings.repositories else runs
    budget = ReadBudget(meter, context.clock)
    own = runs.state(settings.run.id, FEW_TRIES) if settings.run.id != MANUAL else None
    return QueueAccess(token, budget, own)


def _choose_a_token(context: Context) -> str:
    """Returns the first token that may read jobs. A workflow's has a lower limit."""
    settings, denial = context.settings, Denied()
    for token in filter(None, (settings.token, settings.workflow_token)):
        runs, _ = context.github.runs_with(token)
        try:
            runs.check_readable(FEW_TRIES)
        except Denied as error:
            denial = error
        else:
            return token
    raise Denied(
        f"Serve cannot read the jobs that it is to serve. {denial.cause}",
        context.settings.front_end.choose(
            action="Give 'github-token' the Actions (read) permission, or the job 'actions: read'.",
            command="Give GH_TOKEN, or the app, the Actions (read) permission.",
        ),
    )
