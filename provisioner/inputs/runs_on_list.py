"""The runs-on-list dialect."""

from provisioner.inputs import keys
from provisioner.inputs.fields import Fields, Warn
from provisioner.inputs.sources import inherit, read_fallback, read_gpu, read_price, read_source
from provisioner.lease import COMMON_LABELS, Run
from provisioner.model import Request

_INPUTS_AS_DEFAULTS = (
    "gpu",
    "max-lifetime",
    "capacity-wait",
    "max-hourly-price",
    "pre-runner-script",
)
_EXAMPLE = '{"runs-on": "my-gpu", "aws-type": "g5.xlarge"}'


def read_requests(
    inputs: Fields, run: Run, region: str, warn: Warn, *, checking: bool = False
) -> list[Request]:
    """Region is for entries that name none. For checking, an entry may name just a place."""
    # Checked here, so that an error names the input.
    inputs.duration_s("max-lifetime", 0)
    inputs.duration_s("capacity-wait", 0, least=0)
    read_gpu(inputs)
    read_price(inputs)
    defaults = Fields(inputs.where, {key: inputs.values.get(key) for key in _INPUTS_AS_DEFAULTS})
    labels = keys.read_labels(inputs, "label")
    requests = []
    for entry in entries(inputs):
        _check_keys(entry, warn)
        whole = inherit(entry, defaults)
        if checking and _names_only_places(whole):
            continue
        if _names_a_machine(whole):
            own = keys.read_labels(entry, "runs-on") or labels or (run.new_label(),)
            requests.append(_request(whole, own, region, warn))
        else:
            warn(f"{entry.where} has no 'gpu' and no 'aws-type', so no machine is started for it.")
    return requests


def regions(inputs: Fields) -> list[str]:
    return [
        region
        for entry in entries(inputs)
        for fields in (entry, *_fallback_items(entry))
        for region in fields.texts("aws-region", keys.REGION)
    ]


def entries(inputs: Fields) -> list[Fields]:
    return inputs.mappings("runs-on-list", "runs-on-list entry", _EXAMPLE)


def _fallback_items(entry: Fields) -> list[Fields]:
    return entry.mappings("fallback", f"{entry.where.rstrip(':')}, fallback", _EXAMPLE)


def _check_keys(fields: Fields, warn: Warn) -> None:
    keys.refuse_other_backends(fields)
    keys.warn_of_near_misses(fields, warn)


def _names_a_machine(entry: Fields) -> bool:
    """False for a matrix row that is meant for a runner which the project already has."""
    return bool(read_gpu(entry)) or any(key.startswith(("aws", "fallback")) for key in entry.values)


def _names_only_places(entry: Fields) -> bool:
    launch_keys = {"gpu", *keys.EC2_KEYS} - {"aws-region"}
    return all(launch_keys.isdisjoint(f.values) for f in (entry, *_fallback_items(entry)))


def _request(entry: Fields, labels: tuple[str, ...], region: str, warn: Warn) -> Request:
    if labels[0].lower() in COMMON_LABELS:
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
        count=entry.number("count", 1, most=keys.MAX_RUNNERS),
        one_job=entry.flag("one-job", True),
        wait_s=entry.duration_s("capacity-wait", 0, least=0),
    )
