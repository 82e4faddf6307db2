"""Reads what a start is asked for, from a list or from flat inputs."""

from collections.abc import Sequence
from dataclasses import replace

from provisioner.backends import kind_of
from provisioner.backends.ec2 import declaration as ec2
from provisioner.errors import InputError
from provisioner.front_end import FrontEnd
from provisioner.inputs import foreign_keys, keys, machulav, runs_on_list
from provisioner.inputs.bad_settings import BadSettings
from provisioner.inputs.selectors import with_inputs_region
from provisioner.inputs.shards import read_shards
from provisioner.model import DefaultPlaces, Request, Source, StartRequests
from provisioner.model.lease import Run
from provisioner.runtime.text.fields import Fields, Warn, trim

# Wrappers forward these with their defaults, and ignoring them changes no purchase.
_HARMLESS_BESIDE_A_LIST = (
    "ec2-device-name",
    "use-jit",
    "run-runner-as-service",
    "startup-timeout-minutes",
)
_KEYS_OF_INPUTS = {name: key for key, name in keys.MACHULAV_NAMES.items()}


def read_order(
    inputs: Fields, run: Run, default_places: DefaultPlaces, warn: Warn, *, checking: bool = False
) -> StartRequests:
    """Returns the requests. When doctor is checking them, the inputs may name many regions."""
    default_places = with_inputs_region(default_places, inputs, BadSettings())
    if not checking:
        inputs.text("aws-region", ec2.REGIONS.form)
    if machulav.uses_flat_inputs(inputs):
        requests = [machulav.read_request(inputs, run, ec2.default_region(default_places), warn)]
    else:
        requests = runs_on_list.read_requests(inputs, run, default_places, warn, checking=checking)
        requests = _with_inputs(inputs, requests, warn)
    sources = [source for request in requests for source in request.sources]
    if inputs.front_end is FrontEnd.ACTION:
        _refuse_undeclared_inputs(inputs, sources)
    for request in machulav.with_input_names(inputs, requests):
        for source in request.sources:
            _refuse_another_user(inputs, source)
            if request.allow_forks:
                _refuse_what_a_fork_could_take(request, source)
    sharded = "test-matrix" in inputs
    order = read_shards(inputs, requests, run, warn) if sharded else StartRequests(requests)
    if (total := sum(request.count for request in order.requests)) > keys.MAX_RUNNERS:
        raise inputs.error(
            "test-matrix" if sharded else "runs-on-list",
            f"asks for {total} runners",
            f"One start takes at most {keys.MAX_RUNNERS}; split it",
        )
    return order


def _with_inputs(inputs: Fields, requests: list[Request], warn: Warn) -> list[Request]:
    """Applies the flat inputs that were given beside a list, and objects to the others."""
    uses_ec2 = any(
        s.place.backend == ec2.KIND.name for request in requests for s in request.sources
    )
    for name in machulav.machine_inputs(inputs):
        if name == "ec2-instance-type":
            raise inputs.error(name, "and 'runs-on-list' both say what to launch", "Give one")
        key = _KEYS_OF_INPUTS.get(name)
        problem = "has no effect beside 'runs-on-list'"
        remedy = _in_the_entries(key, inputs, name) if key else "Remove it"
        if uses_ec2 and name not in _HARMLESS_BESIDE_A_LIST and not _is_in_each_entry(key, inputs):
            raise inputs.error(name, problem, remedy)
        warn(f"{inputs.subject(name)} {problem}. Remove it.")
    setup = machulav.read_setup(inputs, warn)
    return [
        replace(request, sources=tuple(replace(s, setup=setup) for s in request.sources))
        for request in requests
    ]


def _refuse_undeclared_inputs(inputs: Fields, sources: Sequence[Source]) -> None:
    """GitHub only warns of an input that the action does not declare, and passes it on."""
    is_flat = machulav.uses_flat_inputs(inputs)
    places = {source.place.name for source in sources}
    for backend in sorted({source.place.backend for source in sources}):
        for name, key in foreign_keys.decisive_keys(inputs, backend, known=keys.INPUTS):
            as_input = keys.MACHULAV_NAMES.get(key, key) if is_flat else key
            if key == "aws-region":
                is_followed = {trim(str(inputs.values[name]))} == places
            else:
                is_followed = as_input in inputs and as_input != name
            if is_followed or _is_in_each_entry(key, inputs):
                continue
            remedy = _in_the_entries(key, inputs, name)
            if as_input == "market-type":
                remedy = "Write 'market-type: spot' or 'market-type: on-demand'"
            elif as_input in keys.INPUTS:
                remedy = f"Write {foreign_keys.line_for(key, inputs, name).replace(key, as_input)}"
            raise foreign_keys.ignored(inputs, name, remedy)


def _in_the_entries(key: str, inputs: Fields, name: str) -> str:
    return f"In the entries of 'runs-on-list', write {foreign_keys.line_for(key, inputs, name)}"


def _is_in_each_entry(key: str | None, inputs: Fields) -> bool:
    entries = runs_on_list.entries(inputs)
    return bool(key and entries) and all(key in {*e.values, *e.none} for e in entries)


def _refuse_another_user(inputs: Fields, source: Source) -> None:
    user, host = source.setup.user, source.place.name
    kind = kind_of(source.place)
    if user and kind.user_setting:
        problem = f"cannot name a job's user on {kind.title}"
        raise inputs.error("run-runner-as-user", problem, f"Remove it, and set {kind.user_setting}")
    if user and kind.runs_as_login and not host.startswith(f"{user}@"):
        line = f"{kind.place_key.name}: {user}@{host.rpartition('@')[2]}"
        raise inputs.error(
            "run-runner-as-user",
            f"is {user!r}, but on {host} a job runs as the user who logs in",
            f"Remove it, or write '{line}'",
        )


def _refuse_what_a_fork_could_take(request: Request, source: Source) -> None:
    if risk := kind_of(source.place).fork_risk:
        prize = risk.format(source.place)
    elif key := source.identity_key:
        prize = f"get the cloud credentials of '{source.name_of(key)}'"
    else:
        return
    raise InputError(
        f"'allow-forks' is set for {request.label!r}, so a stranger's job would {prize}.",
        "Write 'allow-forks: false', and give forks an entry of their own, such as "
        "{runs-on: forks-l4, gpu: L4, allow-forks: true}.",
    )
