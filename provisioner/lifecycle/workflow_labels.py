"""Doctor's check that each self-hosted job in the workflow files has an entry or a runner."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

from provisioner.errors import InputError
from provisioner.github.records import Runner
from provisioner.lifecycle.labels import EntryChooser, is_hosted
from provisioner.lifecycle.supply.caches import has_a_cache
from provisioner.model import Check, CheckStatus, Request
from provisioner.model.cache import WRITING_EVENTS
from provisioner.model.lease import names_the_run
from provisioner.runtime.text.fields import as_list
from provisioner.runtime.text.parse import read_tree
from provisioner.runtime.text.tree import Tree

NAME = "jobs' labels"

_EXPRESSION = re.compile(r"\$\{\{\s*(.*?)\s*\}\}")
# These stand for the run's id, and for whatever any other expression gives.
_RUN_ID, _UNKNOWN = "1234567890", "\N{HORIZONTAL ELLIPSIS}"
_MOST_ROWS = 256


def check_labels(
    files: Mapping[str, str], entries: Sequence[Request], runners: Sequence[Runner]
) -> list[Check]:
    """Files maps each workflow's name to its text."""
    chooser, checks, served = EntryChooser(entries), [], 0
    unwritten = [entry for entry in entries if any(map(has_a_cache, entry.sources))]
    for name, text in files.items():
        try:
            workflow = read_tree(name, text)
        except InputError as error:
            checks.append(Check(NAME, CheckStatus.NOT_CHECKED, error.cause))
            continue
        jobs = _mapping(_mapping(workflow).get("jobs"))
        may_write = _may_write(_mapping(workflow))
        if any(map(_starts_runners, jobs.values())):
            unwritten = [] if may_write else unwritten
            continue  # Its jobs ask for the labels that its own start gives.
        for job, labels in dict.fromkeys(
            (job, labels) for job, keys in jobs.items() for labels in _labels_of(_mapping(keys))
        ):
            if fitting := chooser.fitting(labels, _RUN_ID):
                served += 1
                if may_write and names_the_run(labels, _RUN_ID):
                    unwritten = [entry for entry in unwritten if entry is not fitting[0]]
            elif not (
                is_hosted(labels)
                or any(_UNKNOWN in label for label in labels)
                or any(runner.has_labels(labels) for runner in runners)
            ):
                # A job with none of our labels may be for a larger hosted runner, or another tool.
                is_ours = chooser.shares_a_label(labels, _RUN_ID)
                asked = ", ".join(labels).replace(_RUN_ID, "RUN_ID")
                detail = f"{job!r} in {name} asks for [{asked}], which no entry and no runner has"
                status = CheckStatus.FAILED if is_ours else CheckStatus.WARNING
                checks.append(Check(NAME, status, detail, chooser.advice(labels, _RUN_ID)))
    detail = f"{served} fit an entry, and no other is known to lack a runner"
    return [*(checks or [Check(NAME, CheckStatus.OK, detail)]), *map(_never_written, unwritten)]


def _may_write(workflow: Mapping[str, Tree]) -> bool:
    """A workflow that is called has its caller's event."""
    events = workflow.get("on")
    named = list(events) if isinstance(events, dict) else as_list(events)
    return any(event in named for event in (*WRITING_EVENTS, "workflow_call"))


def _never_written(entry: Request) -> Check:
    return Check(
        "cache",
        CheckStatus.WARNING,
        f"no job can write the cache of {entry.label!r}",
        "Run a job on a push or a schedule of the default branch. If serve starts it, write "
        f"'runs-on: {entry.label}-${{{{ github.run_id }}}}'.",
    )


def _mapping(tree: Tree) -> dict[str, Tree]:
    return tree if isinstance(tree, dict) else {}


def _starts_runners(job: Tree) -> bool:
    inputs = [_mapping(_mapping(step).get("with")) for step in as_list(_mapping(job).get("steps"))]
    names = {"runs-on-list", "gpu", "ec2-instance-type"}
    return any(
        each.get("mode", "start" if names & each.keys() else "") == "start" for each in inputs
    )


def _labels_of(job: Mapping[str, Tree]) -> Iterator[tuple[str, ...]]:
    """Yields the labels of each of the job's rows, as far as the file itself says."""
    runs_on = job.get("runs-on")
    written = as_list(runs_on.get("labels") if isinstance(runs_on, dict) else runs_on)
    texts = [text for text in written if isinstance(text, str)]
    matrix = _mapping(_mapping(job.get("strategy")).get("matrix"))
    used = {key for text in texts for key in re.findall(r"matrix\.([\w-]+)", text)}
    axes = [[(key, value) for value in as_list(matrix.get(key))] for key in used]
    rows = [*map(dict, itertools.islice(itertools.product(*axes), _MOST_ROWS))]
    for row in (*rows, *map(_mapping, as_list(matrix.get("include")))):
        if labels := tuple(label for text in texts for label in _filled(text, row)):
            yield labels


def _filled(text: str, row: Mapping[str, Tree]) -> list[str]:
    def value_of(expression: str) -> Tree:
        if expression == "github.run_id":
            return _RUN_ID
        return row.get(expression.removeprefix("matrix."))

    def as_text(value: Tree) -> str:
        return value if isinstance(value, str) and "${{" not in value else _UNKNOWN

    if (whole := _EXPRESSION.fullmatch(text)) and isinstance(value := value_of(whole[1]), list):
        return list(map(as_text, value))
    return [_EXPRESSION.sub(lambda found: as_text(value_of(found[1])), text)]
