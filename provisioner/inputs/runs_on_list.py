"""The runs-on-list dialect: requests for start, and a selection for stop."""

from collections.abc import Callable

from provisioner.inputs import keys
from provisioner.inputs.fields import Fields, Form
from provisioner.inputs.sources import inherit, read_fallback, read_source
from provisioner.lease import Run
from provisioner.model import EC2, Area, Place, Request
from provisioner.selection import Rest, Selection

MAX_RUNNERS = 256
# GitHub takes 100, and start adds self-hosted, the system and the architecture.
_MAX_LABELS = 97
_COMMON_LABELS = ("self-hosted", "linux", "x64", "arm64")
_INPUTS_AS_DEFAULTS = ("max-lifetime", "pre-runner-script")
_INSTANCE_ID = Form(r"i-[0-9a-z]{1,32}", "an instance id such as i-0123456789abcdef0")
_REGION_OR_ALL = Form(f"all|{keys.REGION.pattern}", f"{keys.REGION.described}, or 'all'")
_EXAMPLE = '{"runs-on": "my-gpu", "aws-type": "g5.xlarge"}'

Warn = Callable[[str], None]


def read_requests(
    inputs: Fields, run: Run, region: str, warn: Warn, *, checking: bool = False
) -> list[Request]:
    """Region is the one to use where neither an entry nor the inputs name one.

    For checking, the input may name many regions, and an entry just a place.
    """
    keys.refuse_unsupported(inputs)
    if checking:
        region = read_area(inputs, region).places[0].name
    else:
        region = inputs.text("aws-region", keys.REGION) or region
    inputs.duration_s("max-lifetime", 0)  # checked here, so that an error names the input
    defaults = Fields(inputs.where, {key: inputs.values.get(key) for key in _INPUTS_AS_DEFAULTS})
    labels = inputs.texts("label", keys.LABEL)
    requests = []
    for entry in _entries(inputs):
        _check_keys(entry, warn)
        if checking and _names_only_places(entry):
            continue
        if _names_a_machine(entry):
            own = entry.texts("runs-on", keys.LABEL) or labels or (run.new_label(),)
            requests.append(_request(inherit(entry, defaults), own, region, warn))
        else:
            warn(f"{entry.where} has no 'aws-type', so no machine is started for it.")
    if (total := sum(request.count for request in requests)) > MAX_RUNNERS:
        raise inputs.error(
            "runs-on-list",
            f"asks for {total} runners. One start takes at most {MAX_RUNNERS}; split the list",
        )
    return requests


def read_selection(inputs: Fields, region: str) -> Selection:
    """Reads only labels and places, so that an entry which start refused does not stop a stop."""
    ids = inputs.texts("ec2-instance-id", _INSTANCE_ID)
    given = inputs.texts("label", keys.LABEL)
    labels, unlabelled = set(given), 0
    for entry in _entries(inputs):
        own = entry.texts("runs-on", keys.LABEL)
        labels.update(own[:1])
        unlabelled += not own
    # Start made up the labels of unlabelled entries, and nothing here may tell us what they were.
    unknown = unlabelled > len(given) if "runs-on-list" in inputs else not given
    return Selection(
        area=read_area(inputs, region),
        ids=frozenset(ids),
        labels=frozenset(labels),
        rest=Rest.END_UNLESS_NEEDED if unknown and not ids else Rest.LEAVE,
    )


def read_area(inputs: Fields, region: str) -> Area:
    """The input's regions and every place in the list, whose entries need only name one."""
    named = inputs.texts("aws-region", _REGION_OR_ALL)
    regions = [name for name in named if name != "all"] or [region]
    for entry in _entries(inputs):
        for fields in (entry, *_fallback_items(entry)):
            regions.extend(fields.texts("aws-region", keys.REGION))
    return Area(tuple(Place(EC2, name) for name in dict.fromkeys(regions)), "all" in named)


def _entries(inputs: Fields) -> list[Fields]:
    return inputs.mappings("runs-on-list", "runs-on-list entry", _EXAMPLE)


def _fallback_items(entry: Fields) -> list[Fields]:
    return entry.mappings("fallback", f"{entry.where.rstrip(':')}, fallback", _EXAMPLE)


def _check_keys(fields: Fields, warn: Warn) -> None:
    keys.refuse_other_backends(fields)
    keys.refuse_unsupported(fields)
    keys.warn_of_near_misses(fields, warn)


def _names_a_machine(entry: Fields) -> bool:
    """False for a matrix row that is meant for a runner which the project already has."""
    return "fallback" in entry or any(key.startswith("aws") for key in entry.values)


def _names_only_places(entry: Fields) -> bool:
    launch_keys = set(keys.EC2_KEYS) - {"aws-region"}
    return all(launch_keys.isdisjoint(f.values) for f in (entry, *_fallback_items(entry)))


def _request(entry: Fields, labels: tuple[str, ...], region: str, warn: Warn) -> Request:
    if len(labels) > _MAX_LABELS:
        raise entry.error("runs-on", f"has {len(labels)} labels. Give at most {_MAX_LABELS}")
    if labels[0].lower() in _COMMON_LABELS:
        warn(
            f"{entry.where} stop selects machines by their first label, and {labels[0]!r} fits "
            "every runner. Put a label of this job's own first."
        )
    sources = [read_source(entry, region)]
    for item in _fallback_items(entry):
        _check_keys(item, warn)
        for key in keys.ENTRY_KEYS:
            if key in item:
                raise item.error(key, "applies to a whole entry. Move it there")
        sources.append(read_fallback(item, entry, sources[0].place.name))
    return Request(
        labels=labels,
        sources=tuple(sources),
        count=entry.number("count", 1, most=MAX_RUNNERS),
        one_job=entry.flag("one-job", True),
    )
