"""Reads the entries of runs-on-list."""

import json
from functools import partial

from provisioner.backends import KINDS
from provisioner.backends import common_keys as common
from provisioner.backends.key import AN_ENTRY
from provisioner.errors import InputError
from provisioner.inputs import blanks, foreign_keys, keys, list_file, sources
from provisioner.inputs.bad_settings import BadSettings
from provisioner.model import DefaultPlaces, Place, Request
from provisioner.model.defaults import FOR_AN_ENTRY
from provisioner.model.lease import COMMON_LABELS, Run
from provisioner.runtime.text.fields import Fields, Warn, as_list

# Each of these is an input too, which gives the default for every entry.
_ALSO_INPUTS = (
    common.MAX_LIFETIME,
    keys.CAPACITY_WAIT,
    common.GPU,
    common.IDLE_TIMEOUT,
    keys.ALLOW_FORKS,
    common.MAX_HOURLY_PRICE,
    common.MAX_COST,
    common.HOLD_ON_FAILURE,
    common.PRE_RUNNER_SCRIPT,
)
# Each of these names a place, and is also enough to start a machine there.
_PLACES_TO_CHECK = {k.place_key.name for k in KINDS.values() if [*k.launch_keys] == [k.place_key]}


def read_requests(
    inputs: Fields, run: Run, default_places: DefaultPlaces, warn: Warn, *, checking: bool = False
) -> list[Request]:
    """Returns a request for each entry. When doctor is checking, an entry may name just a place."""
    # This is checked here so that an error names the input, and not an entry.
    for key in _ALSO_INPUTS:
        key.read(inputs)
    defaults = Fields(inputs.where, {key.name: inputs.values.get(key.name) for key in _ALSO_INPUTS})
    labels = keys.LABEL_INPUT.read(inputs)
    requests, is_file = [], list_file.is_from_a_file(inputs)
    for entry in entries(inputs):
        whole = sources.inherit(entry, defaults)
        items = keys.FALLBACK.read(entry)
        _refuse_nested_entries(entry)
        for fields in (entry, *items) if is_file else ():
            _check_as_in_a_file(fields)
        blanks.check_entry(entry, lambda _: None, blanks.HOST_KEYS)
        if checking and _only_says_where_to_look(whole, is_file):
            continue
        if _names_a_machine(whole):
            for fields in (entry, *items):
                blanks.check_entry(fields, warn)
            own = keys.RUNS_ON.read(entry) or labels or (run.new_label(),)
            requests.append(_request(whole, items, own, default_places, warn))
        else:
            lacks = "'runs-on'" if "min-gpu-memory" in entry else "'aws-type'"
            problem = f"{entry.where} has no 'gpu' and no {lacks}, so no machine is started for it."
            if is_file:
                remedy = "Add a line such as 'gpu: L4' or 'aws-type: m7i.2xlarge', or remove it."
                raise InputError(problem, remedy)
            warn(problem)
        for fields in (entry, *items):
            foreign_keys.warn_of_near_misses(fields, warn)
    return requests


def _refuse_nested_entries(entry: Fields) -> None:
    """Other tools' files have their entries under a key such as 'runners'."""
    for key, value in entry.values.items():
        holds_mappings = isinstance(value, dict) or any(isinstance(x, dict) for x in as_list(value))
        if (
            key in ("runners", "entries", "runs-on-list")
            and holds_mappings
            and "runs-on" not in entry
        ):
            raise entry.error(
                key,
                "holds the entries, which belong at the top",
                f"Remove the line '{key}:', and begin each entry with '- runs-on: LABEL'",
            )


def _check_as_in_a_file(fields: Fields) -> None:
    foreign_keys.check_file(fields, sources.first_backend(fields))
    for key, value in fields.without("pre-runner-script", "fallback").values.items():
        if "${{" in json.dumps(value):
            remedy = "Write the value itself"
            if key == "runs-on":
                remedy = (
                    "Write a plain label. Serve matches a job that adds '-${{ github.run_id }}' to "
                    "it, and start takes such a label as an input"
                )
            raise fields.error(key, "holds an expression, which a file cannot have", remedy)


def _only_says_where_to_look(entry: Fields, is_file: bool) -> bool:
    """Doctor takes stop's kind of list too. But it must pass no file that start would refuse."""
    if is_file and entry.without(*sources.PLACE_KEYS, "fallback").values:
        return False
    is_a_place = bool(sources.backends_named(entry)) or "fallback" in entry
    return is_a_place and names_only_places(entry) and not _PLACES_TO_CHECK & entry.values.keys()


def places(inputs: Fields, default_places: DefaultPlaces, bad: BadSettings) -> list[Place]:
    gpu = Fields(inputs.where, {"gpu": inputs.values.get("gpu")})
    found = []
    for entry in bad.read_list(lambda: entries(inputs)):
        items = bad.read_list(partial(keys.FALLBACK.read, entry))
        found += sources.read_places(sources.inherit(entry, gpu), items, default_places, bad)
    return found


def launches_in_a_place(entry: Fields, inputs: Fields) -> bool:
    """Returns whether start would get a machine for an entry that names only places."""
    return "gpu" in inputs or bool(_PLACES_TO_CHECK & entry.values.keys())


def names_only_places(entry: Fields) -> bool:
    return all(map(sources.names_only_places, (entry, *keys.FALLBACK.read(entry))))


def entries(inputs: Fields) -> list[Fields]:
    kind = inputs.front_end.choose(action="runs-on-list entry", command="Entry")
    found = inputs.mappings("runs-on-list", kind, AN_ENTRY)
    return [entry.clearing_none(but_for="runs-on") for entry in found]


def _names_a_machine(entry: Fields) -> bool:
    """Returns False for a matrix row that is meant for a runner which the project already has."""
    if sources.backends_named(entry) or "fallback" in entry:
        return True
    # A row may have 'min-gpu-memory' for its own use, so that counts only beside a label.
    return bool(common.GPU.read(entry if "runs-on" in entry else entry.without("min-gpu-memory")))


def _request(
    entry: Fields,
    items: list[Fields],
    labels: tuple[str, ...],
    default_places: DefaultPlaces,
    warn: Warn,
) -> Request:
    if labels[0].lower() in COMMON_LABELS:
        warn(
            f"{entry.where} stop selects machines by their first label, and {labels[0]!r} fits "
            "every runner. Put a label of this job's own first."
        )
    for item in items:
        for key in keys.ENTRY_KEYS:
            if key in item:
                raise item.error(key, "applies to a whole entry", "Move it there")
    request = Request(
        labels=labels,
        sources=tuple(sources.read_sources(entry, items, default_places)),
        count=keys.COUNT.read(entry) or 1,
        cheapest_first=keys.OFFER_ORDER.read(entry) == "price",
        one_job=keys.ONE_JOB.read(entry) is not False,
        common_labels=keys.COMMON_LABELS.read(entry) is not False,
        max_machines=keys.MAX_MACHINES.read(entry) or FOR_AN_ENTRY.max_machines,
        repositories=keys.REPOSITORIES.read(entry),
        allow_forks=bool(keys.ALLOW_FORKS.read(entry)),
        wait_s=keys.CAPACITY_WAIT.read(entry) or FOR_AN_ENTRY.capacity_wait_s,
    )
    _check_sharing(request, entry, warn)
    _check_holding(request, entry)
    if request.allow_forks and any(source.cache for source in request.sources):
        raise entry.error(
            common.CACHE.name,
            "and 'allow-forks' are both set, so a stranger's job could read the cache",
            "Write 'allow-forks: false', and give forks an entry of their own",
        )
    return request


def _check_holding(request: Request, entry: Fields) -> None:
    key, holding = common.HOLD_ON_FAILURE.name, [s for s in request.sources if s.limits.hold_s]
    if any(source.is_shared for source in holding):
        problem = "and 'share' are both set, and a held machine takes no other job"
    elif holding and not request.one_job:
        problem = "needs a runner that takes one job, and 'one-job' is false"
    else:
        return
    raise entry.error(key, problem, f"Remove one, or write '{key}: none' in this entry")


def _check_sharing(request: Request, entry: Fields, warn: Warn) -> None:
    share = common.SHARE.name
    if not request.may_share:
        if common.KEEP_WARM.name in entry:
            warn(f"{entry.subject(common.KEEP_WARM.name)} has no effect without '{share}: true'.")
    elif request.allow_forks:
        raise entry.error(
            share,
            "and 'allow-forks' are both set, so a stranger's job could read its neighbours",
            "Write 'allow-forks: false', and give forks an entry of their own",
        )
    elif not request.one_job:
        raise entry.error(
            share, "gives each job a runner of its own, and 'one-job' is false", "Remove one"
        )
