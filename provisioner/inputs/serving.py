"""The inputs of mode: serve."""

from dataclasses import replace

from provisioner.errors import InputError
from provisioner.inputs.list_file import DEFAULT_LIST
from provisioner.inputs.order import read_order
from provisioner.model import DefaultPlaces, Request, ServeOptions
from provisioner.model.defaults import FOR_SERVE
from provisioner.model.lease import COMMON_LABELS, MANUAL, Run, in_lower_case, is_made_up
from provisioner.runtime.text.fields import Fields, Warn, as_list, trim
from provisioner.runtime.text.parse import is_collection


def with_defaults(inputs: Fields) -> Fields:
    defaults = {"runs-on-list": DEFAULT_LIST, "capacity-wait": str(FOR_SERVE.capacity_wait_s)}
    return Fields(inputs.where, {**defaults, **inputs.values})


def read_serving(
    inputs: Fields, run: Run, default_places: DefaultPlaces, warn: Warn
) -> ServeOptions:
    workflows, forever = _workflows(inputs), inputs.flag("forever", False)
    if not workflows and (forever or run.id == MANUAL):
        raise InputError(
            "Serve has no run of its own here, and no workflow is named.",
            "Give --workflow with a workflow's name, or with 'all'.",
        )
    entries = read_order(inputs.without("test-matrix"), run, default_places, warn).requests
    if not entries:
        raise inputs.error(
            "runs-on-list", "has no entry to serve", "Add one, such as {runs-on: l4, gpu: L4}"
        )
    if any(is_made_up(entry.label) for entry in entries):
        raise inputs.error(
            "runs-on-list", "has an entry with no 'runs-on'", "Give it the label that jobs ask for"
        )
    for entry in entries:
        if "*" in entry.labels or in_lower_case(entry.labels) <= set(COMMON_LABELS):
            raise inputs.error(
                "runs-on-list",
                f"has an entry for [{', '.join(entry.labels)}], which does not tell its jobs apart",
                "Give it and its jobs a label of their own, such as 'runs-on: gpu'",
            )
    return ServeOptions(
        entries=tuple(_for_one_job(entry, warn) for entry in entries),
        workflows=workflows,
        forever=forever,
        mirror_result=inputs.flag("mirror-result", True),
    )


def _for_one_job(entry: Request, warn: Warn) -> Request:
    if entry.count > 1 or not entry.one_job:
        warn(
            f"'count' and 'one-job' of {entry.label!r} are ignored: each job gets one runner. "
            "'max-machines' limits how many machines there are."
        )
    return replace(entry, count=1, one_job=True)


def _workflows(inputs: Fields) -> tuple[str, ...]:
    names = _names_of_workflows(inputs)
    if "repositories" not in inputs:
        return names
    if any(name.lower() != "all" for name in names):
        other = inputs.front_end.name_of("repositories")
        remedy = "Remove it. A job's labels say whether it is served"
        raise inputs.error("workflows", f"cannot name workflows beside {other}", remedy)
    return ("all",)


def _names_of_workflows(inputs: Fields) -> tuple[str, ...]:
    """Reads the names. One that has a comma in it must be quoted, in a list."""
    text = trim(inputs.verbatim("workflows"))
    if is_collection(text) or text.startswith("- "):
        names = as_list(inputs.tree("workflows"))
    else:
        names = [*(text.splitlines() if "\n" in text else text.split(","))]
    if not all(isinstance(name, str) for name in names):
        raise inputs.wrong("workflows", text, "the names of workflows, or 'all'")
    return tuple(filter(None, (trim(str(name)) for name in names)))
