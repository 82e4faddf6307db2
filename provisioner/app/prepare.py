"""What the action and the command line share: inputs in, what each mode needs out."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from provisioner.backends import Backends
from provisioner.errors import InputError, ProvisionerError
from provisioner.github.client import GitHub
from provisioner.github.transport import Transport
from provisioner.inputs.account import SECRET_INPUTS, UNSET_SECRET_HINT, read_home, read_settings
from provisioner.inputs.order import read_order
from provisioner.inputs.selectors import read_area, read_selection
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.journal import Journal
from provisioner.model import Area, Request, StartRequests
from provisioner.model.remote import RemoteCommand
from provisioner.model.selection import ReapOptions, Selection
from provisioner.runtime.clock import Clock, SystemClock
from provisioner.runtime.log import Log
from provisioner.runtime.signals import Interrupt
from provisioner.runtime.text.fields import Fields, trim

_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


@dataclass(frozen=True, kw_only=True)
class Process:
    """This holds the surroundings of one invocation. The demo and the tests supply their own."""

    environ: Mapping[str, str] = field(repr=False)
    log: Log
    clock: Clock = field(default_factory=SystemClock)
    interrupt: Interrupt = field(default_factory=Interrupt)
    journal: Journal = field(default_factory=Journal)
    cleanup: ExitStack = field(default_factory=ExitStack)  # The front end closes this.


def prepare_start(inputs: Fields, process: Process) -> tuple[Context, StartRequests]:
    context = connect(inputs, process)
    home = read_home(process.environ)
    order = read_order(inputs, context.settings.run, home, process.log.warn)
    if order.requests and context.settings.token is None and not is_dry_run(inputs):
        raise InputError(
            "'github-token' (or GH_PERSONAL_ACCESS_TOKEN; GH_TOKEN for the command) is empty.",
            f"Give a token that may manage runners. {UNSET_SECRET_HINT}.",
        )
    return context, order


def prepare_run(inputs: Fields, process: Process) -> tuple[Context, Request, RemoteCommand]:
    from provisioner.inputs.work import only_request, read_work, secrets_in

    context = connect(inputs, process)
    order = read_order(inputs, context.settings.run, read_home(process.environ), process.log.warn)
    request, work = only_request(order), read_work(inputs, process.environ)
    for secret in secrets_in(work):
        process.log.hide(secret)
    return context, request, work


def prepare_stop(inputs: Fields, process: Process) -> tuple[Context, Selection]:
    return connect(inputs, process), read_selection(inputs, read_home(process.environ))


def prepare_survey(inputs: Fields, process: Process) -> tuple[Context, Area]:
    """Returns the context, and the area that list or reap is to search."""
    context = connect(inputs, process, any_repository=spans_repositories(inputs))
    return context, read_area(inputs, read_home(process.environ))


def prepare_doctor(inputs: Fields, process: Process) -> tuple[Context, Area, list[Request]]:
    context, home = connect(inputs, process), read_home(process.environ)
    order = read_order(inputs, context.settings.run, home, process.log.warn, checking=True)
    return context, read_area(inputs, home), order.requests


def prepare_reap(inputs: Fields, process: Process) -> tuple[Context, ReapOptions]:
    context, area = prepare_survey(inputs, process)
    return context, ReapOptions(
        area=area,
        all_repositories=spans_repositories(inputs),
        dry_run=is_dry_run(inputs),
        rescue=inputs.flag("rescue", False),
        labels=read_selection(inputs, read_home(process.environ)).labels,
    )


def is_dry_run(inputs: Fields) -> bool:
    return inputs.flag("dry-run", False)


def spans_repositories(inputs: Fields) -> bool:
    return inputs.flag("all-repositories", False)


def fail_on(problems: Sequence[str]) -> None:
    if problems:
        raise ProvisionerError("\n".join(problems))


def connect(inputs: Fields, process: Process, *, any_repository: bool = False) -> Context:
    log, clock = process.log, process.clock
    for secret in (
        *(inputs.values.get(key) for key in SECRET_INPUTS),
        *(process.environ.get(name) for name in _SECRET_VARIABLES),
    ):
        for line in secret.splitlines() if isinstance(secret, str) else ():
            # The log finds a whole key by its BEGIN and END lines, so those must stay readable.
            if not line.lstrip().startswith("-----"):
                log.hide(trim(line))
    settings = read_settings(inputs, process.environ, any_repository=any_repository)
    backends = Backends(settings, clock, log)
    process.cleanup.callback(backends.close)
    return Context(
        settings=settings,
        github=GitHub(settings, Transport(settings.api_url, clock, log)),
        backend=backends.of,
        clock=clock,
        log=log,
        interrupt=process.interrupt,
        journal=process.journal,
    )
