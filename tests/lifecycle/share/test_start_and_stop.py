"""Start's runners side by side on one machine, and what stop and reap make of that machine."""

import json

import pytest

from provisioner.errors import InputError, Unreachable
from provisioner.sandbox import Boot
from provisioner.sandbox.github import refuse
from provisioner.sandbox.github_state import Job, Run
from tests.rig.killing import kill_serve_when
from tests.rig.memory_cluster import IN_THE_CLUSTER, MemoryCluster
from tests.rig.scene import job
from tests.rig.steps import entry, leftovers, shared

pytestmark = pytest.mark.usefixtures("store")

MATRIX = json.dumps([{"runner": "gpu"}] * 3)


def runners(sandbox):
    return list(sandbox.github.runners.values())


def shard_labels(started):
    return [row["runner"] for row in json.loads(started.outputs["matrix"])["include"]]


def test_count_fills_each_machine_before_the_next_is_bought(steps, sandbox):
    started = steps.started(shared(count=6))
    described = json.loads(started.outputs["runners"])
    assert {each["runner"] for each in described} == {r.name for r in runners(sandbox) if r.online}
    assert sorted(started.outputs["ec2-instance-id"].split(",")) == [
        m.id for m in sandbox.ec2.running
    ]
    assert (len(described), len(sandbox.ec2.instances)) == (6, 2)
    assert steps.stop(shared()).status == 0
    assert leftovers(sandbox) == []


def test_a_shared_machine_lives_twice_as_long_and_has_a_lease_of_its_own_schema(steps, sandbox):
    now = sandbox.clock.now()
    steps.started(shared(), entry(runs_on="alone"))
    own, alone = sorted(
        (machine.lease for machine in sandbox.ec2.running), key=lambda x: not x.share
    )
    hours = [
        round((x.timestamp() - now) / 3600, 1)
        for x in (own.expires, own.share.open_until, alone.expires)
    ]
    assert hours == [13, 6.5, 6.5]
    assert (own.fields()["schema"], alone.fields()["schema"]) == ("2", "1")


def test_a_bad_machine_is_replaced_once_for_all_its_runners(steps, sandbox):
    sandbox.machines.next = [Boot(online_after_s=None, console="provisioner: FAILED gpu: found 3")]
    steps.started(shared(count=4))
    assert (len(sandbox.ec2.instances), len(sandbox.ec2.running), len(runners(sandbox))) == (
        2,
        1,
        4,
    )


def test_a_start_that_fails_leaves_neither_machine_nor_runner(steps, sandbox):
    sandbox.github.fault(
        "mint", refuse(422, "No"), times=None, when=lambda _: len(sandbox.github.calls("mint")) > 3
    )
    assert "Nothing was left running" in steps.start(shared(count=4)).error
    assert leftovers(sandbox) == []


def test_a_runner_that_another_run_takes_is_replaced_on_the_same_machine(steps, sandbox):
    sandbox.github.runs[9] = Run()

    def take_one(call, proceed):
        sandbox.tick()
        sandbox.github.begin_job(runners(sandbox)[0], 9)
        return proceed()

    for operation in ("get_runner", "list_runners"):
        sandbox.github.fault(operation, take_one, when=lambda _: not sandbox.github.jobs)
    steps.started(shared(count=2))
    assert (len(sandbox.ec2.instances), len(runners(sandbox))) == (1, 3)


def test_stop_by_one_shards_label_spares_the_machine_until_the_last(steps, sandbox):
    labels = shard_labels(steps.started(shared(), test_matrix=MATRIX))
    assert len(sandbox.ec2.instances) == 1
    waiting = [Job(run_id=sandbox.run_id, labels=[label]) for label in labels]
    sandbox.github.jobs += waiting
    for each in waiting:
        [runner] = (r for r in runners(sandbox) if r.labels == each.labels)
        assert sandbox.ec2.running
        each.status, each.runner_name = "in_progress", runner.name
        sandbox.github.finish_job(runner, each)
        assert steps.stop(label=each.labels[0]).status == 0
    assert leftovers(sandbox) == []


@pytest.mark.parametrize("run_id", [123, 9])
@pytest.mark.parametrize("shown_as", ["busy", "idle", "gone"])
def test_stop_spares_a_machine_while_any_runner_works_and_removes_the_idle_ones(
    steps, sandbox, run_id, shown_as
):
    steps.started(shared(count=3))
    sandbox.github.runs.setdefault(run_id, Run())
    working = runners(sandbox)[1]
    sandbox.github.begin_job(working, run_id)
    working.busy = shown_as == "busy"
    if shown_as == "gone":
        del sandbox.github.runners[working.id]
    assert "Spared" in steps.stop(shared()).warnings
    assert sandbox.ec2.running
    assert runners(sandbox) == [working] * (shown_as != "gone")


@pytest.mark.parametrize("error", [Unreachable("Down."), InputError("The store does not exist.")])
@pytest.mark.parametrize("mode", ["stop", "reap"])
def test_teardown_does_not_need_the_store(steps, sandbox, mode, error):
    steps.started(shared(count=2, keep_warm="1h"))
    sandbox.s3.error = error
    sandbox.github.runs[sandbox.run_id] = Run(
        status="completed" if mode == "reap" else "in_progress"
    )
    result = steps.run(mode, [shared()], store="not a bucket!")
    assert (result.status, leftovers(sandbox)) == (0, [])


def test_reap_spares_a_served_machine_while_its_second_runner_works(
    scene, steps, sandbox, monkeypatch
):
    short, long = scene.submit(job(takes_s=5)), scene.submit(job(takes_s=900))
    with kill_serve_when(sandbox, monkeypatch, lambda: scene.elapsed_s > 70):
        scene.dispatcher(shared(keep_warm="1h"))
    assert scene.conclusion(short) == "success"
    assert steps.reap().status == 0
    assert sandbox.ec2.running
    sandbox.clock.sleep(900)
    assert scene.conclusion(long) == "success"
    assert (steps.reap().status, leftovers(sandbox)) == (0, [])


def test_reap_spares_a_vacant_machine_that_is_sent_a_runner_meanwhile(
    scene, steps, sandbox, monkeypatch
):
    scene.submit(job(takes_s=5))
    with kill_serve_when(sandbox, monkeypatch, lambda: scene.elapsed_s > 70):
        scene.dispatcher(shared(keep_warm="1h"))
    [machine] = sandbox.ec2.running
    name, scope = f"{machine.lease.runner}-7", f"repos/{sandbox.repository}"
    scene.at(scene.elapsed_s + 60, lambda: sandbox.github.add_runner(name, scope, ["gpu"]))
    assert "it has been sent another runner" in steps.reap().log
    assert machine.running


def test_on_a_cluster_the_key_changes_nothing(steps, sandbox, monkeypatch):
    cluster = MemoryCluster(sandbox, monkeypatch)
    steps.started({"runs-on": "pods", "share": True, "count": 2, **IN_THE_CLUSTER}, store="")
    assert [pod.lease.share for pod in cluster.instances] == [None, None]


@pytest.mark.parametrize(
    ("keys", "inputs", "said"),
    [
        ({}, {"store": ""}, "'share' needs a store on EC2, and 'store' is not set."),
        ({"share": False, "fallback": [{"share": True}]}, {"store": ""}, "needs a store"),
        ({}, {"store": "https://example.com/b"}, "Give a bucket as s3://BUCKET"),
        ({"allow_forks": True}, {}, "a stranger's job could read its neighbours"),
        ({}, {"allow_forks": "true"}, "a stranger's job could read its neighbours"),
        ({"one_job": False}, {}, "'one-job' is false"),
        ({"keep_warm": "soon"}, {}, "'keep-warm'"),
        ({"tags": {f"t{n}": "x" for n in range(40)}}, {}, "Give at most 39"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_made(steps, sandbox, keys, inputs, said):
    result = steps.start(shared(**keys), **inputs)
    assert said in result.error
    assert (result.status, sandbox.ec2.instances, runners(sandbox)) == (2, [], [])


def test_keep_warm_without_share_is_pointed_out(steps):
    assert "no effect without 'share: true'" in steps.started(entry(keep_warm="5m")).warnings
