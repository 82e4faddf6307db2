"""Decides which queued jobs have a runner coming, and so which need a launch."""

from collections.abc import Sequence
from dataclasses import dataclass

from provisioner.github.records import Runner
from provisioner.lifecycle.serve.served import Served
from provisioner.lifecycle.serve.wants import Want
from provisioner.lifecycle.start.sightings import JOB_LISTED_WITHIN_S


@dataclass(frozen=True)
class Taking:
    """A runner was taken at this time by a job that no list has shown yet."""

    labels: frozenset[str]
    at: float


def unmet(
    wants: Sequence[Want],
    machines: Sequence[Served],
    takings: Sequence[Taking],
    spare_runners: Sequence[Runner],
) -> list[Want]:
    """Gives each free machine a want, and returns those that are left. The oldest job is first.

    The spare runners are idle or booting, and have no machine that this serve looks after.
    """
    left = dict.fromkeys(wants)
    for taking in takings:
        may_be_it = (w for w in left if w.run.read_at < taking.at + JOB_LISTED_WITHIN_S)
        if want := next((w for w in may_be_it if w.labels <= taking.labels), None):
            del left[want]
    free = [served for served in machines if is_free(served)]
    for served in free:
        if served.want in left:
            del left[served.want]
        elif not served.is_faulty:
            served.want = None
    left = {want: None for want in left if not want.is_launching}
    for served in (served for served in free if served.want is None):
        served.want = next((want for want in left if _fits(served, want)), None)
        if served.want:
            del left[served.want]
    for runner in spare_runners:
        if want := next((want for want in left if runner.has_labels(want.labels)), None):
            del left[want]
    return list(left)


def is_free(served: Served) -> bool:
    """Returns whether the machine can stand for a queued job.

    A faulty one does until its fault has been judged, since that decides what is launched next.
    """
    if served.is_busy or served.job or served.is_done:
        return False
    return served.is_faulty or not served.why_ending


def _fits(served: Served, want: Want) -> bool:
    if served.labels is None:
        return served.entry is want.entry and served.run_id == want.run.id
    return want.labels <= served.labels
