"""What to make of GitHub's view of a runner, which is only a hint.

GitHub sometimes lists a working runner as offline, so one read never condemns a machine.
"""

from provisioner.github.records import Runner
from provisioner.lifecycle.start.slot import Attempt
from provisioner.model import State
from provisioner.runtime.clock import format_duration

# A new registration, or the job that took it, can be missing from one read.
_CONFIRMED_AFTER_S = 3
# A runner that has been online is given this long to be listed as online again.
_LONGEST_LAPSE_S = 60
# A job can be on its runner for a moment before the run's list of jobs says so.
JOB_LISTED_WITHIN_S = 10


def observe(attempt: Attempt, runner: Runner | None, now: float, *, needs_its_job: bool) -> None:
    """Notes one read. With needs_its_job, the runner is of no use once a job has taken it."""
    is_up = runner is not None and (runner.online or runner.busy)
    is_taken = needs_its_job and runner is not None and runner.busy
    attempt.ready = is_up and not is_taken
    attempt.was_online |= is_up
    attempt.offline_since = None if is_up else attempt.offline_since or now
    if runner is not None:
        attempt.claim.learn_runner_id(runner.id)
        attempt.missing_since = None
        attempt.busy_since = attempt.busy_since or now if is_taken else None
    elif attempt.claim.runner_id is not None:
        attempt.missing_since = attempt.missing_since or now


def stays_busy(attempt: Attempt, read_at: float) -> bool:
    since = attempt.busy_since
    return since is not None and read_at - since >= JOB_LISTED_WITHIN_S


def has_surely_failed(attempt: Attempt) -> bool:
    """Returns whether the machine itself shows that it is not working, whatever GitHub says."""
    has_died = attempt.machine.state in (State.STOPPED, State.ENDED)
    return has_died or bool(attempt.console and attempt.console.failure)


def fault_of(attempt: Attempt, read_at: float) -> str | None:
    """Returns why the machine will not become a runner, or None if it still may."""
    machine, boot_s = attempt.machine, attempt.offer.boot_s
    if machine.state in (State.STOPPED, State.ENDED):
        return f"died ({machine.state_reason or 'no reason given'})"
    if attempt.offline_since is None:
        return None
    if attempt.missing_since is not None:
        gone = read_at - attempt.missing_since >= _CONFIRMED_AFTER_S
        return "lost its registration, which GitHub dropped" if gone else None
    if attempt.console and attempt.console.failure:
        return "did not come online"
    patience_s = _LONGEST_LAPSE_S if attempt.was_online else _CONFIRMED_AFTER_S
    if read_at - attempt.launched_at > boot_s and read_at - attempt.offline_since >= patience_s:
        key = attempt.offer.source.name_of("boot-timeout")
        return f"was not online within '{key}' ({format_duration(boot_s)})"
    return None
