"""What the action and the command line share: inputs in, what each mode needs out."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from provisioner.backends import Backends
from provisioner.backends.ec2.source import EC2
from provisioner.backends.interface import Backend, Store
from provisioner.errors import InputError, NotFound, ProvisionerError
from provisioner.github.app import AppToken
from provisioner.github.client import GitHub
from provisioner.github.transport import FEW_TRIES, Transport
from provisioner.inputs import list_file
from provisioner.inputs.account import read_default_places, read_settings, without_github
from provisioner.inputs.bad_settings import BadSettings
from provisioner.inputs.event import is_caused_by_a_fork
from provisioner.inputs.list_file import DEFAULT_LIST
from provisioner.inputs.order import read_order
from provisioner.inputs.secrets import hidden_variables, hide_secrets
from provisioner.inputs.selectors import read_area, read_selection, with_inputs_region
from provisioner.inputs.unasked_places import (
    with_every_region,
    with_logins_places,
    with_places_of_file,
)
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.journal import Journal
from provisioner.lifecycle.supply.caches import refuse_without_the_means
from provisioner.model import Area, Place, Request, Source, StartRequests
from provisioner.model.github import MERGE_QUEUE_EVENT
from provisioner.model.remote import RemoteCommand
from provisioner.model.selection import ReapOptions, Selection
from provisioner.model.settings import APP_TOKEN
from provisioner.runtime.clock import Clock, SystemClock
from provisioner.runtime.log import Log
from provisioner.runtime.signals import Interrupt
from provisioner.runtime.text.credentials import UNSET_SECRET_HINT
from provisioner.runtime.text.fields import Fields
from provisioner.runtime.text.parse import decode


@dataclass(frozen=True, kw_only=True)
class Process:
    """This holds the surroundings of one invocation. The demo and the tests supply their own."""

    environ: Mapping[str, str] = field(repr=False)
    log: Log
    clock: Clock = field(default_factory=SystemClock)
    interrupt: Interrupt = field(default_factory=Interrupt)
    journal: Journal = field(default_factory=Journal)
    cleanup: ExitStack = field(default_factory=ExitStack)  # The front end closes this.
    bad_settings: BadSettings = field(default_factory=BadSettings)


@contextmanager
def cleaning_despite_bad_settings(process: Process) -> Iterator[None]:
    """Lets a teardown do all that its good settings allow, and then fails for the bad ones."""
    bad = process.bad_settings
    bad.put_off = True
    try:
        yield
    except ProvisionerError as failure:
        if not bad.errors:
            raise
        untold = [str(error) for error in bad.errors if str(error) not in str(failure)]
        raise InputError("\n".join([*untold, str(failure)])) from None
    finally:
        for error in bad.unneeded:
            process.log.warn(f"{error} It was not needed this time.")
    if bad.errors:
        raise InputError("\n".join(map(str, bad.errors)))


def prepare_start(inputs: Fields, process: Process) -> tuple[Context, StartRequests]:
    context, inputs = connect_and_read(inputs, process)
    default_places = read_default_places(process.environ, process.bad_settings)
    order = read_order(inputs, context.settings.run, default_places, process.log.warn)
    if order.requests and not is_dry_run(inputs):
        need_a_token(context)
    requests = _with_what_is_allowed(context, order.requests, process)
    if context.settings.event == MERGE_QUEUE_EVENT:
        requests = [replace(request, avoids_spot=True) for request in requests]
    return context, replace(order, requests=requests)


def _with_what_is_allowed(
    context: Context, requests: list[Request], process: Process
) -> list[Request]:
    sources = [source for request in requests for source in request.sources]
    if any(s.cache or s.limits.hold_s for s in sources) and is_caused_by_a_fork(process.environ):
        process.log.info("A fork caused this run, so it gets no cache, and no machine is held.")
        return [replace(r, sources=tuple(map(_for_a_fork, r.sources))) for r in requests]
    refuse_without_the_means(context, requests)
    return requests


def _for_a_fork(source: Source) -> Source:
    return replace(source, cache=(), limits=replace(source.limits, hold_s=0))


def need_a_token(context: Context) -> None:
    if context.settings.token is None:
        choose = context.settings.front_end.choose
        raise InputError(
            choose(
                action="'github-token' (or GH_PERSONAL_ACCESS_TOKEN) is empty.",
                command="GH_TOKEN is not set, and gh has no login.",
            ),
            "Give a token that may manage runners, or a GitHub App."
            + choose(action=f" {UNSET_SECRET_HINT}.", command=""),
        )


def prepare_run(inputs: Fields, process: Process) -> tuple[Context, Request, RemoteCommand]:
    from provisioner.inputs.work import only_request, read_work, without_kept_workspaces

    context, inputs = connect_and_read(inputs, process)
    order = read_order(
        inputs,
        context.settings.run,
        read_default_places(process.environ, process.bad_settings),
        process.log.warn,
    )
    [request] = _with_what_is_allowed(context, [only_request(order, inputs.front_end)], process)
    if is_caused_by_a_fork(process.environ):
        request = without_kept_workspaces(request, process.log.info)
    return context, request, read_work(inputs, process.environ, process.log.warn)


def prepare_stop(inputs: Fields, process: Process) -> tuple[Context, Selection]:
    (context, inputs), bad = connect_and_read(inputs, process), process.bad_settings
    return context, read_selection(inputs, read_default_places(process.environ, bad), bad)


def prepare_survey(inputs: Fields, process: Process) -> tuple[Context, Area]:
    """Returns the context, and the area that list or reap is to search."""
    bad = process.bad_settings
    every = bad.read(lambda: spans_repositories(inputs), False)
    context, inputs = connect_and_read(inputs, process, any_repository=every)
    default_places = read_default_places(process.environ, bad)
    return context, with_logins_places(
        read_area(inputs, default_places, bad), inputs, default_places
    )


def prepare_doctor(inputs: Fields, process: Process) -> tuple[Context, Area, list[Request]]:
    (context, inputs), default_places = (
        connect_and_read(inputs, process),
        read_default_places(process.environ, process.bad_settings),
    )
    order = read_order(
        inputs, context.settings.run, default_places, process.log.warn, checking=True
    )
    return context, read_area(inputs, default_places, process.bad_settings), order.requests


def prepare_reap(inputs: Fields, process: Process) -> tuple[Context, ReapOptions]:
    context, area = prepare_survey(inputs, process)
    area, bad = widened(area, context, inputs, process), process.bad_settings
    default_places = read_default_places(process.environ, bad)
    # The labels in a file may be serve's, whose jobs are not reap's to rescue.
    if list_file.path_in(inputs):
        inputs = inputs.without("runs-on-list")
    return context, ReapOptions(
        area=area,
        all_repositories=bad.read(lambda: spans_repositories(inputs), False),
        dry_run=is_dry_run(inputs),
        rescue=bad.read(lambda: inputs.flag("rescue", False), False),
        labels=read_selection(inputs, default_places, bad).labels,
    )


def widened(area: Area, context: Context, inputs: Fields, process: Process) -> Area:
    """Adds every region, and the places of the runners file, unless the inputs name their own."""
    bad = process.bad_settings
    default_places = read_default_places(process.environ, bad)
    # A broken login to AWS counts as none, if the list has no use for one.
    if not (bad.has_closed(EC2) and area.is_from_list):
        area = with_every_region(area, inputs, default_places)
    if "runs-on-list" not in inputs and (file := _runners_file_of_default_branch(context)):
        defaults = with_inputs_region(default_places, inputs, bad)
        area = with_places_of_file(area, inputs, file, defaults, process.log.warn)
    return area


def _runners_file_of_default_branch(context: Context) -> Fields | None:
    """A repository need not have one. One that cannot be read must not hold up the rest."""
    repository = context.settings.repository
    if not repository:
        return None
    try:
        data = read_remote(context, repository, DEFAULT_LIST, "") or b""
        return Fields("Input", {"runs-on-list": decode(DEFAULT_LIST, data)})
    except NotFound:
        return None
    except ProvisionerError as error:
        context.log.warn(f"The places in {DEFAULT_LIST} are not searched. {error}")
        return None


def read_remote(context: Context, repository: str, path: str, ref: str) -> bytes | None:
    read = partial(context.github.runs.read_file, repository, path, ref, FEW_TRIES)
    return context.interrupt.run("Reading the list", read)


def is_dry_run(inputs: Fields) -> bool:
    return inputs.flag("dry-run", False)


def spans_repositories(inputs: Fields) -> bool:
    return inputs.flag("all-repositories", False)


def fail_on(problems: Sequence[str]) -> None:
    if problems:
        raise ProvisionerError("\n".join(problems))


def connect_and_read(
    inputs: Fields, process: Process, *, any_repository: bool = False
) -> tuple[Context, Fields]:
    """Returns the context, and the inputs with the list in place of any path to it."""
    context = connect(inputs, process, any_repository=any_repository)
    try:
        inputs = list_file.with_the_list_read(
            inputs, process.environ, context.settings, partial(read_remote, context)
        )
    except ProvisionerError as error:
        if not process.bad_settings.put_off:
            raise
        process.bad_settings.add(InputError(error.cause, error.remedy))
        inputs = list_file.with_list(inputs, "[]")
    return context, inputs


def _tell_of_expiry(process: Process, notice: str) -> None:
    process.log.warn(notice)
    process.journal.remarks.append(notice)


def connect(inputs: Fields, process: Process, *, any_repository: bool = False) -> Context:
    log, clock = process.log, process.clock
    hide_secrets(inputs, process.environ, log)
    bad = process.bad_settings
    settings = read_settings(inputs, process.environ, bad, any_repository=any_repository)
    settings = replace(settings, hidden_variables=hidden_variables(inputs))
    transport = Transport(settings.api_url, clock, log, partial(_tell_of_expiry, process))
    try:
        transport.open()
    except InputError as error:
        bad.add(error)
        settings = without_github(settings, error)
    if settings.app and settings.token:
        try:
            token = AppToken(settings.app, settings.repository, transport, clock, log)
            transport.renewing[APP_TOKEN] = token.current
        except InputError as error:
            bad.add(error)
            settings = replace(settings, token=None, why_no_token=error.cause)
    backends = Backends(settings, clock, log)
    process.cleanup.callback(backends.close)

    def backend(place: Place) -> Backend:
        bad.check(place.backend)
        return backends.of(place)

    def store() -> Store:
        bad.check(EC2)
        return backends.store()

    return Context(
        settings=settings,
        github=GitHub(settings, transport),
        backend=backend,
        store=store,
        clock=clock,
        log=log,
        interrupt=process.interrupt,
        journal=process.journal,
    )
