"""test-matrix: a machine and a label for each row."""

import json

import pytest

from provisioner.sandbox.service import lose_reply
from tests.rig.steps import entry, leftovers, runner_of

ENTRIES = [
    entry(runs_on="linux.rocm.gpu", one_job=False),
    entry(runs_on=["big", "other"], aws_type="g6.xlarge"),
    entry(runs_on="unused"),
]
MATRIX = """
{ include: [
  { config: "distributed", shard: 1, num_shards: 2, runner: "linux.rocm.gpu" },
  { config: "distributed", shard: 2, num_shards: 2, runner: "linux.rocm.gpu" },
  { config: "cpu", runner: "ubuntu-latest", py: 3.10, id: 007, n: "1", slow: True, x: [1.5, null] },
  { config: "big", Runner: Other },
]}
"""


def rows(result):
    return json.loads(result.outputs["matrix"])["include"]


@pytest.mark.moto
def test_each_row_gets_a_machine_and_a_label_of_its_own(steps, sandbox):
    result = steps.started(*ENTRIES, test_matrix=MATRIX)
    first, second, plain, big = rows(result)
    labels = [first.pop("runner"), second.pop("runner"), big.pop("Runner")]
    assert first == {"config": "distributed", "shard": 1, "num_shards": 2}
    assert plain == {"config": "cpu", "runner": "ubuntu-latest", "py": "3.10", "id": "007"} | {
        "n": "1",
        "slow": True,
        "x": [1.5, None],
    }
    machines = {
        tuple(runner_of(sandbox, i).labels): (i.tags["Label"], i.parameters["InstanceType"])
        for i in sandbox.ec2.running
    }
    assert [machines[label,] for label in labels] == [
        *[("linux.rocm.gpu", "g5.xlarge")] * 2,
        ("big", "g6.xlarge"),
    ]
    assert len(sandbox.ec2.running) == len(set(labels)) == 3
    assert all(runner.ephemeral for runner in sandbox.github.runners.values())
    assert [runner["runs-on"] for runner in json.loads(result.outputs["runners"])] == labels
    assert steps.stop(*ENTRIES).status == 0
    assert leftovers(sandbox) == []


def test_other_runs_and_attempts_get_other_labels_and_no_warning(steps):
    results = [
        steps.started(*ENTRIES, test_matrix=MATRIX, env=env)
        for env in ({}, {"GITHUB_RUN_ID": "124"}, {"GITHUB_RUN_ATTEMPT": "2"})
    ]
    assert len({rows(result)[0]["runner"] for result in results}) == 3
    assert not any(result.warnings for result in results)


def test_stop_by_a_shards_label_ends_that_shard_even_with_no_token(steps, sandbox):
    label = rows(steps.started(*ENTRIES, test_matrix=MATRIX))[1]["runner"]
    assert steps.stop(label=label.upper(), gh_personal_access_token="").status == 0
    ended = [runner_of(sandbox, i).labels for i in sandbox.ec2.instances if not i.running]
    assert ended == [[label]]


def test_stop_by_the_list_removes_a_shards_registration_that_has_no_machine(steps, sandbox):
    sandbox.github.fault("mint", lose_reply)
    sandbox.github.fault("delete_runner", lambda call, proceed: None, times=None)
    steps.started(*ENTRIES, test_matrix=MATRIX)
    assert len(sandbox.github.runners) == 4
    sandbox.github.faults.clear()
    assert steps.stop(*ENTRIES).status == 0
    assert leftovers(sandbox) == []


def test_a_long_label_still_fits(steps, sandbox):
    long = entry(runs_on="x" * 256)
    assert (
        len(rows(steps.started(long, test_matrix=f"[{{runner: {'x' * 256}}}]"))[0]["runner"]) <= 256
    )
    assert steps.stop(long).status == 0
    assert leftovers(sandbox) == []


@pytest.mark.parametrize(
    ("matrix", "warns"), [("{include: []}", False), ("[{runner: typo}]", True)]
)
def test_rows_that_name_no_entry_start_nothing(steps, sandbox, matrix, warns):
    result = steps.started(*ENTRIES, test_matrix=matrix)
    assert rows(result) == [{"runner": "typo"}] * warns
    assert sandbox.ec2.log == []
    assert ("No row of 'test-matrix'" in result.warnings) == warns


def test_a_failed_start_gives_no_matrix(steps, sandbox):
    sandbox.ec2.sell_out("g6.xlarge")
    result = steps.start(*ENTRIES, test_matrix=MATRIX)
    assert result.status == 1
    assert "matrix" not in result.outputs
    assert leftovers(sandbox) == []


@pytest.mark.parametrize(
    ("matrix", "said"),
    [
        ("{shard: [1, 2]}", "has no 'include'"),
        ("{include: [gpu]}", "row 1 is 'gpu', not a mapping"),
        ("[{runner: twice}]", "a label of 2 entries"),
        (json.dumps([{"runner": "gpu"}] * 257), "'test-matrix' asks for 257 runners"),
    ],
    ids=range(4),
)
def test_a_bad_matrix_is_named(steps, sandbox, matrix, said):
    result = steps.start(entry(), *[entry(runs_on="twice")] * 2, test_matrix=matrix)
    assert result.status == 2
    assert said in result.error
    assert sandbox.ec2.log == []
