"""The journal as JSON. This is a stored format: fields may be added, and none may change."""

from collections.abc import Callable, Mapping
from datetime import datetime, timezone
from typing import Any

from provisioner import __version__
from provisioner.app.evidence.gpu_time import describe_gpu_time
from provisioner.app.report import describe_cost, describe_machine, describe_offer
from provisioner.boot.console import Console
from provisioner.lifecycle.journal import JobHistory, Journal, MachineHistory, Trial
from provisioner.model import State

SCHEMA = 1

Record = dict[str, Any]

_MESSAGES = (
    "error",
    "remarks",
    "label",
    "answer",
    "events",
    "name",
    "gpus",
    "driver",
    "gpu-report",
)


def make_record(
    mode: str,
    journal: Journal,
    environ: Mapping[str, str],
    *,
    began_at: float,
    ended_at: float,
    error: str | None,
) -> Record:
    run_id = environ.get("GITHUB_RUN_ID")
    return {
        "schema": SCHEMA,
        "provisioner": __version__,
        "mode": mode,
        "repository": environ.get("GITHUB_REPOSITORY"),
        "run": f"{run_id}/{environ.get('GITHUB_RUN_ATTEMPT') or 1}" if run_id else "manual",
        "began": _time(began_at),
        "seconds": round(ended_at - began_at, 1),
        "outcome": "done" if error is None else "failed",
        "error": error,
        "remarks": list(journal.remarks),
        "offers": [_trial(trial, began_at) for trial in list(journal.trials)],
        "machines": [_history(history, ended_at) for history in journal.histories],
        "jobs": describe_jobs(journal, ended_at),
        **describe_gpu_time(journal, ended_at),
    }


def describe_jobs(journal: Journal, now: float) -> list[Record]:
    """Describes each job that serve saw, with the machine that it ran on and what that cost."""
    machines = {h.machine.lease.runner: h for h in journal.histories if h.machine.lease}

    def describe(job: JobHistory) -> Record:
        history = machines.get(job.machine_name)
        machine = _history(history, now) if history else {}
        # A job on a shared machine is charged for its seat, while it ran.
        if history and history.machine.lease and (share := history.machine.lease.share):
            ran_s = (job.ended_at or now) - (job.waited_until or now)
            machine |= describe_cost(history.usd_an_hour, ran_s / share.seats)
        return {
            "repository": job.repository,
            "run": job.run_id,
            "name": job.name,
            "label": ", ".join(job.labels),
            "queued-seconds": job.queued_at
            and round(max(0, (job.waited_until or now) - job.queued_at)),
            "runner": job.runner,
            "machine": machine.get("id"),
            **{key: machine.get(key) for key in ("type", "market", "usd-so-far")},
            "result": job.result,
        }

    return list(map(describe, list(journal.jobs.values())))


def with_each_message(record: Record, change: Callable[[str], str]) -> Record:
    """Changes the free text. A secret that happens to read "done" must not spoil the format."""

    def changed(part: Record) -> Record:
        return part | {key: with_each_text(part[key], change) for key in _MESSAGES if key in part}

    lists = {
        key: list(map(changed, record[key])) for key in ("offers", "machines", "jobs", "savings")
    }
    return changed(record) | lists


def with_each_text(data: Any, change: Callable[[str], str]) -> Any:
    if isinstance(data, dict):
        return {key: with_each_text(value, change) for key, value in data.items()}
    if isinstance(data, list):
        return [with_each_text(item, change) for item in data]
    return change(data) if isinstance(data, str) else data


def _trial(trial: Trial, began_at: float) -> Record:
    return {
        "label": trial.label,
        **describe_offer(trial.offer),
        "answer": trial.answer,
        "machine": trial.machine_id,
        "after-seconds": round(trial.began_at - began_at, 1),
        "seconds": trial.ended_at and round(trial.ended_at - trial.began_at, 1),
    }


def _history(history: MachineHistory, now: float) -> Record:
    machine, online_at = history.machine, history.online_at
    console = Console(history.console or "")
    ended_at = machine.ended_at or history.ended_at
    age_s = max(0, (ended_at or now) - machine.launched_at)
    return describe_machine(machine) | {
        "launched": _time(machine.launched_at),
        "seconds-to-online": online_at and round(online_at - machine.launched_at, 1),
        "ended": ended_at and _time(ended_at),
        "held-until": history.held_until and _time(history.held_until),
        "age-seconds": round(age_s),
        # If nobody recorded when it ended, its age and its cost are only upper bounds.
        "at-most": machine.state is State.ENDED and ended_at is None,
        **describe_cost(history.usd_an_hour, age_s),
        "events": list(history.events),
        "boot-seconds": console.step_seconds,
        "gpus": console.gpus,
        "driver": console.driver,
        "gpu-report": console.gpu_report,
        "console": None,  # This becomes the file's name once that is written.
    }


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
