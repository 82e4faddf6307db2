"""Start, when replies are lost, machines go bad and GitHub falters."""

from collections import Counter

import pytest

from provisioner.sandbox import Boot, ec2, github
from provisioner.sandbox.service import lose_reply, lose_request
from tests.rig.steps import WEST, entry, in_region, key_of, leftovers, runner_of, tried, until

TWO_TYPES = ["g5.2xlarge", "g5.4xlarge"]
NEVER = Boot(online_after_s=None, console="provisioner: step runner\nCannot reach github.com\n")


def assert_one_healthy_runner(sandbox):
    [instance], [runner] = sandbox.ec2.running, sandbox.github.runners.values()
    assert runner.online
    assert runner is runner_of(sandbox, instance)
    assert max(Counter(i.tags["provisioner:runner"] for i in sandbox.ec2.instances).values()) == 1


def answered_with_500(call, proceed):
    proceed()
    return ec2.error("InternalError", status=500)


@pytest.mark.parametrize("effect", [lose_reply, lose_request, answered_with_500])
@pytest.mark.moto
def test_a_lost_launch_is_settled_by_the_same_request(steps, sandbox, clock, effect):
    def slowly(call, proceed):
        clock.sleep(400)  # This is past the age at which an unused config would be replaced.
        return effect(call, proceed)

    sandbox.ec2.fault("RunInstances", slowly, times=2)
    steps.started(entry(aws_type=TWO_TYPES, boot_timeout="1h"))
    first, *others = (call.parameters for call in sandbox.ec2.calls("RunInstances"))
    assert others == [first, first]
    assert len(sandbox.ec2.instances) == 1
    assert_one_healthy_runner(sandbox)


@pytest.mark.moto
def test_a_launch_that_never_answers_is_revoked_before_the_next_offer(steps, sandbox):
    sandbox.machines.default = Boot(online_after_s=60)
    first_type = lambda call: call.parameters["InstanceType"] == TWO_TYPES[0]  # noqa: E731
    sandbox.ec2.fault("RunInstances", lose_reply, times=None, when=first_type)
    registered_at_next_offer = []

    def note(call, proceed):
        registered_at_next_offer.extend(sandbox.github.runners)
        return proceed()

    sandbox.ec2.fault("RunInstances", note)
    steps.started(entry(aws_type=TWO_TYPES))
    assert registered_at_next_offer == [2]
    assert [instance.running for instance in sandbox.ec2.instances] == [False, True]
    assert_one_healthy_runner(sandbox)


@pytest.mark.moto
def test_a_denial_after_a_lost_reply_does_not_prove_that_nothing_was_made(steps, sandbox):
    sandbox.machines.default = Boot(online_after_s=60, unlisted_for_s=2)
    sandbox.ec2.fault("RunInstances", lose_reply)
    sandbox.ec2.fault("RunInstances", ec2.refuse("RequestExpired"))
    assert steps.start(entry()).status == 1
    assert len(sandbox.ec2.instances) == 1
    assert leftovers(sandbox) == []


@pytest.mark.moto
def test_a_silent_region_is_left_for_the_fallback(steps, sandbox):
    sandbox.ec2.fault("*", lose_request, times=None, when=in_region("us-east-1"))
    result = steps.started(entry(aws_type=[*TWO_TYPES, "g5.8xlarge"], fallback=[WEST]))
    assert ("g5.8xlarge", "on-demand") not in tried(sandbox)
    assert "got no answer" in result.warnings
    assert_one_healthy_runner(sandbox)


@pytest.mark.parametrize(
    "effect", [lose_reply, lose_request, github.refuse(409, "Exists"), github.refuse(502, "Bad")]
)
def test_a_lost_registration_is_made_again_under_a_new_name(steps, sandbox, effect):
    sandbox.github.fault("mint", effect, times=2)
    steps.started(entry())
    assert len({call.body for call in sandbox.github.calls("mint")}) == 3
    assert_one_healthy_runner(sandbox)


@pytest.mark.moto
def test_a_shortage_found_while_pending_moves_to_the_next_offer(steps, sandbox):
    reason = "Server.InsufficientInstanceCapacity"
    sandbox.machines.next = [Boot(online_after_s=None, dies_after_s=3, state_reason=reason)] * 4
    types = [f"g5.{n}xlarge" for n in (2, 4, 8, 12, 16)]
    steps.started(entry(aws_type=types))
    assert [name for name, _ in tried(sandbox)] == types
    assert_one_healthy_runner(sandbox)


def test_a_machine_that_dies_while_pending_is_replaced_without_the_full_wait(steps, sandbox, clock):
    reason = "Server.InternalError"
    sandbox.machines.next = [Boot(online_after_s=None, dies_after_s=3, state_reason=reason)]
    began = clock.now()
    assert f"died ({reason})" in steps.started(entry()).warnings
    assert clock.now() - began < 30
    assert_one_healthy_runner(sandbox)


def test_a_machine_missing_from_describe_is_not_taken_for_dead(steps, sandbox):
    sandbox.machines.default = Boot(online_after_s=50, unlisted_for_s=35)
    assert not steps.started(entry()).warnings
    assert len(sandbox.ec2.instances) == 1


@pytest.mark.moto
def test_a_rollback_waits_for_ec2_to_know_a_new_machine(steps, sandbox):
    sandbox.machines.default = Boot(online_after_s=None, unlisted_for_s=8)
    sandbox.github.fault("get_runner", github.refuse(401, "Bad credentials"), times=2)
    assert "wrong, expired or revoked" in steps.start(entry()).error
    assert len(sandbox.ec2.calls("TerminateInstances")) > 1
    assert leftovers(sandbox) == []


@pytest.mark.moto
def test_a_machine_that_never_registers_is_shown_and_replaced(steps, sandbox):
    sandbox.machines.next = [NEVER]
    alive_at_launch = []

    def note(call, proceed):
        alive_at_launch.append(len(sandbox.ec2.running))
        return proceed()

    sandbox.ec2.fault("RunInstances", note, times=None)
    result = steps.started(entry(boot_timeout="2m"))
    assert (
        "was not online within 'boot-timeout' (2m); its last boot step was 'runner'" in result.log
    )
    assert "  | Cannot reach github.com" in result.log
    assert "Waiting for 1 of 1 runners" in result.log
    assert alive_at_launch == [0, 0]
    assert_one_healthy_runner(sandbox)


def test_a_failed_boot_step_is_seen_before_the_timeout(steps, sandbox, clock):
    console = "E: no such package\nprovisioner: FAILED pre-runner-script: exit status 100\n"
    sandbox.machines.next = [Boot(online_after_s=None, console=console)]
    began = clock.now()
    result = steps.started(entry(aws_type=TWO_TYPES))
    assert clock.now() - began < 30
    assert "failed at step 'pre-runner-script': exit status 100" in result.warnings
    assert [name for name, _ in tried(sandbox)] == TWO_TYPES


def test_start_gives_up_after_three_bad_machines(steps, sandbox):
    sandbox.machines.default = NEVER
    result = steps.start(entry(boot_timeout="20s"))
    assert result.status == 1
    assert len(sandbox.ec2.instances) == 3
    assert leftovers(sandbox) == []
    assert "3 machines in a row" in result.error


@pytest.mark.moto
def test_a_console_cannot_run_commands_or_leak_the_config(steps, sandbox):
    def console(call, proceed):
        [instance] = sandbox.ec2.instances
        config = "".join(key_of(sandbox.github.calls("mint")[0]))
        instance.console = f"::add-mask::x\n  ::error::y\na ##[error]z\r::notice::w\n{config}\n"
        return proceed()

    sandbox.machines.next = [NEVER]
    sandbox.ec2.fault("GetConsoleOutput", console)
    result = steps.started(entry(boot_timeout="10s"))
    commands = [line for line in result.log.splitlines() if line.lstrip().startswith("::")]
    assert [line.split("::")[1] for line in commands] == ["warning"]
    assert "##[" not in result.log
    assert "  | ***\n" in result.log


def drop_runner(sandbox, *, after_job):
    def effect(call, proceed):
        runner = sandbox.github.runners.pop(1)
        if after_job:
            sandbox.github.finish_job(runner, sandbox.github.begin_job(runner, after_job))
        return proceed()

    sandbox.github.fault("get_runner", effect)


@pytest.mark.parametrize("after_job", [None, 999])
def test_a_registration_that_vanishes_is_replaced(steps, sandbox, after_job):
    sandbox.machines.default = Boot(online_after_s=20)
    drop_runner(sandbox, after_job=after_job)
    assert "GitHub dropped" in steps.started(entry()).warnings
    assert len(sandbox.ec2.instances) == 2
    assert_one_healthy_runner(sandbox)


def test_a_runner_that_left_after_a_job_of_this_run_counts(steps, sandbox):
    drop_runner(sandbox, after_job=sandbox.run_id)
    assert "has already taken a job" in steps.started(entry()).log
    assert len(sandbox.ec2.instances) == 1


def test_a_runner_missing_from_one_read_is_kept(steps, sandbox):
    sandbox.github.fault("get_runner", github.refuse(404, "Not Found"))
    steps.started(entry())
    assert len(sandbox.ec2.instances) == 1


def test_a_runner_that_was_online_and_died_is_replaced_while_others_boot(steps, sandbox):
    spot = "Server.SpotInstanceTermination"
    sandbox.machines.next = [Boot(dies_after_s=20, state_reason=spot), Boot(online_after_s=60)]
    assert spot in steps.started(entry(count=2)).warnings
    assert [runner.online for runner in sandbox.github.runners.values()] == [True, True]


def test_server_errors_on_every_kind_of_call_are_retried(steps, sandbox):
    for operation in ("downloads", "mint", "get_runner"):
        sandbox.github.fault(operation, github.refuse(503, "Unavailable"), times=3)
    steps.started(entry())
    assert_one_healthy_runner(sandbox)


def test_no_machine_is_blamed_for_githubs_silence(steps, sandbox):
    sandbox.github.fault("get_runner", github.refuse(500, "Oops"), times=15)
    steps.started(entry(boot_timeout="20s"))
    assert len(sandbox.ec2.instances) == 1


def test_a_lasting_outage_ends_the_machine_and_says_why(steps, sandbox):
    sandbox.github.fault("get_runner", github.refuse(500, "Oops"), times=None)
    assert "could not be read whether the runners are online" in steps.start(entry()).error
    assert leftovers(sandbox) == []


@pytest.mark.parametrize("operation", ["mint", "get_runner"])
@pytest.mark.parametrize("kind", ["retry-after", "reset", "bare"])
def test_a_rate_limit_is_waited_out(steps, sandbox, clock, operation, kind):
    status, headers, pause = {
        "retry-after": (429, {"Retry-After": "45"}, 45),
        "reset": (
            403,
            {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(clock.now()) + 91)},
            90,
        ),
        "bare": (403, {}, 60),
    }[kind]
    sandbox.github.fault(operation, github.refuse(status, "A rate limit was exceeded", headers))
    steps.started(entry())
    limited, following = sandbox.github.calls(operation)[:2]
    assert pause <= following.at - limited.at < pause + 10
    assert_one_healthy_runner(sandbox)


def test_a_rate_limit_too_long_to_wait_for_fails_and_says_how_long(steps, sandbox, clock):
    sandbox.github.fault("mint", github.refuse(429, "Slow down", {"Retry-After": "3000"}))
    began = clock.now()
    assert "rate limit lasts another 49m" in steps.start(entry()).error
    assert clock.now() - began < 5
    assert tried(sandbox) == []


@pytest.mark.moto
def test_a_machine_that_appears_during_the_rollback_loses_its_registration_too(steps, sandbox):
    def arrive_late(call, proceed):
        until(lambda: sandbox.ec2.calls("DescribeInstances"))
        return proceed()

    def refuse_once_the_other_is_sent(call, proceed):
        until(lambda: len(sandbox.ec2.calls("RunInstances")) == 2)
        return ec2.error("InsufficientInstanceCapacity", status=500)

    is_small = lambda call: call.parameters["InstanceType"] == "g5.xlarge"  # noqa: E731
    sandbox.ec2.fault("RunInstances", arrive_late, when=is_small)
    sandbox.ec2.fault("RunInstances", refuse_once_the_other_is_sent)
    assert steps.start(entry(), entry(runs_on="b", aws_type="g6.xlarge")).status == 1
    assert len(sandbox.ec2.instances) == 1
    assert leftovers(sandbox) == []
