"""A setting that is empty, misspelled or misplaced must not change what is bought."""

import json

import pytest

from provisioner.inputs.blanks import NEVER_EMPTY
from provisioner.model.gpu import Gpu
from provisioner.sandbox.ec2 import region_of
from tests.rig.scene import job
from tests.rig.steps import AMI, WEST, entry, google, leftovers, tried

FLAT = {"ec2_instance_type": "g5.xlarge", "ec2_image_id": AMI}
L4 = {"runs-on": "gpu", "gpu": "L4"}

pytestmark = pytest.mark.usefixtures("default_image")


@pytest.fixture
def refused(steps, sandbox):
    """Returns the error of a start that must make nothing at all."""

    def refused(*entries, mode="start", **inputs):
        result = steps.run(mode, entries, **inputs)
        assert result.status == 2, result.log
        assert tried(sandbox) == sandbox.gce.vms == leftovers(sandbox) == []
        return result.error

    return refused


@pytest.fixture
def file_of(tmp_path):
    def file_of(text):
        (tmp_path / "runners.yml").write_text(text if isinstance(text, str) else json.dumps(text))
        return {"runs_on_list": str(tmp_path / "runners.yml")}

    return file_of


@pytest.mark.parametrize("key", NEVER_EMPTY)
def test_an_empty_value_is_refused_in_an_entry_and_in_an_item(refused, key):
    for listed in (L4 | {key: ""}, L4 | {key: None}, L4 | {"fallback": [{"gpu": "T4", key: " "}]}):
        error = refused(listed)
        assert f"'{key}' is empty" in error
        assert f"'{key}: none'" in error


@pytest.mark.parametrize("value", [[""], ",", '["", ""]'])
def test_a_list_of_empty_values_is_empty(refused, value):
    assert "'aws-subnet' is empty" in refused(L4 | {"aws-subnet": value})


def test_an_empty_host_is_refused_even_with_no_gpu(refused):
    assert "'ssh-host' is empty" in refused({"runs-on": "gpu", "ssh-host": ""})


def test_a_row_with_no_machine_may_have_empty_values(steps):
    steps.started(entry(), {"runs-on": "own", "aws-type": "", "aws-ami": "", "region": "eu-west-1"})


def test_an_empty_input_disk_or_reservation_is_unset(steps):
    steps.started(entry(aws_disk="", aws_capacity_reservation=""), max_cost="", max_lifetime="")


@pytest.mark.moto
def test_none_clears_what_an_entry_or_an_item_would_inherit(steps, sandbox):
    sandbox.ec2.sell_out("g5.xlarge")
    item = {"aws-type": "g6.xlarge", "aws-subnet": "None", "max-lifetime": "none"}
    own = {"aws_subnet": sandbox.ec2.subnet("us-east-1a"), "aws_timebomb": "1h", "max_cost": "none"}
    steps.started(entry(**own, slurm_host="none", fallback=[item]), max_cost="0.01")
    assert "SubnetId" not in sandbox.ec2.calls("RunInstances")[-1].parameters
    assert "LIFETIME_S=23400\n" in sandbox.ec2.running[0].script


def test_a_cleared_key_still_says_which_cloud_is_meant(steps, sandbox):
    steps.env["GOOGLE_CLOUD_PROJECT"] = "acme-ci"
    listed = L4 | {"gcp-project": "none"}
    steps.started(listed)
    assert (len(sandbox.gce.vms), tried(sandbox)) == (1, [])
    assert steps.stop(listed).status == 0
    assert leftovers(sandbox) == []


@pytest.mark.parametrize(
    ("keys", "line"),
    [
        ({"max-price": 0.5}, "'max-hourly-price: 0.5'"),
        ({"max-cots": 5}, "'max-cost: 5'"),
        ({"region": "us-west-2"}, "'aws-region: us-west-2'"),
        ({"gpus": "L4"}, "'gpu: L4'"),
        ({"os": "linux"}, "Remove it"),
        ({"fallback": [{"regoin": ""}]}, "fallback 1: 'regoin'"),
    ],
)
@pytest.mark.parametrize("mode", ["start", "serve", "doctor"])
def test_a_file_has_only_our_keys(refused, file_of, keys, line, mode):
    error = refused(mode=mode, **file_of([L4 | keys]))
    assert "is not a key of a runners file" in error
    assert line in error


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("runners:\n  - {runs-on: l4, gpu: L4}", "Remove the line 'runners:'"),
        ("runners:\n  l4: {family: [g6]}", "Remove the line 'runners:'"),
        ("- {runs-on: l4, gpus: L4}", "Write 'gpu: L4'"),
        ("- {runs-on: l4, gpu: L4}\n- {runs-on: cpu8, min-cpus: 8}", "entry 2: has no 'gpu'"),
        ("- {runs-on: l4, aws-region: us-west-2}", "nothing to launch"),
        ("- runs-on: l4-${{ github.run_id }}\n  gpu: L4", "holds an expression"),
    ],
)
@pytest.mark.parametrize("mode", ["start", "serve", "doctor"])
def test_every_mode_refuses_a_file_that_would_leave_a_job_queued(
    refused, file_of, text, said, mode
):
    assert said in refused(mode=mode, **file_of(text))


def test_the_commands_file_is_strict_and_a_pipe_is_not(cli, file_of):
    row = json.dumps(entry(os="linux"))
    assert cli("start", "--dry-run", "-f", file_of(row)["runs_on_list"]).exit_code == 2
    assert cli("start", "--dry-run", "-f", "-", input=row).exit_code == 0


@pytest.mark.parametrize("mode", ["stop", "reap"])
def test_a_teardown_passes_over_what_start_refuses(steps, sandbox, clock, file_of, mode):
    steps.started(entry())
    clock.sleep(8 * 3600)
    spoiled = entry(region="eu-west-1", max_cots=5, aws_subnet="", max_cost="", aws_region="")
    cluster = {"runs-on": "cluster", "slurm-host": "", "slurm-partition": "gpu"}
    result = steps.run(mode, [], **file_of([spoiled, cluster]))
    assert result.status == 0, result.log
    assert leftovers(sandbox) == []


@pytest.mark.parametrize(
    ("row", "line"),
    [
        (L4 | {"region": "eu-central-1", "preemptible": False}, "'aws-region: eu-central-1'"),
        (L4 | {"preemptible": False}, "'aws-spot: false'"),
        (L4 | {"on_demand": True}, "'aws-spot: true' or 'aws-spot: false'"),
        (L4 | {"awsRegion": "us-west-2"}, "'aws-region: us-west-2'"),
        (L4 | {"aws-subent": "subnet-1"}, "'aws-subnet: subnet-1'"),
        (L4 | {"cloud-hdd-size": 500}, "'aws-disk: 500'"),
        (L4 | {"max_price": 1}, "'max-hourly-price: 1'"),
        (L4 | {"max-liftime": "1h"}, "'max-lifetime: 1h'"),
        (google(region="europe-west4"), "'gcp-zone: us-central1-a'"),
        (google(use_spot=True), "'gcp-spot: true'"),
        (entry(aws_region="us-east-1", fallback=[{"region": "us-west-2"}]), "fallback 1: 'region'"),
    ],
)
def test_a_rows_key_that_means_one_of_ours_is_refused(refused, row, line):
    assert line in refused(row)


@pytest.mark.parametrize(
    "keys",
    [
        {
            "aws_efa": True,
            "aws_role": "x",
            "timeout_minutes": 30,
            "project": "core",
            "type": "unit",
        },
        {"region": "EMEA", "disk": "ssd", "volume": "/data:/data", "market": "US"},
        {"region": "us-east-1", "aws_region": "us-east-1", "spot": False},
    ],
)
def test_a_rows_other_keys_are_its_own(steps, keys):
    assert steps.started(entry(**keys)).warnings == ""


@pytest.mark.parametrize("given", [{"runs_on_list": json.dumps(entry())}, FLAT, {"gpu": "A10G"}])
@pytest.mark.moto
def test_the_limits_are_inputs_too(steps, sandbox, given):
    sandbox.ec2.account.prices["g5.xlarge"] = 1
    steps.started(**given, max_cost="2", idle_timeout="5m")
    assert "LIFETIME_S=7200\n" in sandbox.ec2.running[0].script
    assert "IDLE_S=300\\n" in sandbox.ec2.running[0].script


@pytest.mark.parametrize(
    ("entries", "inputs", "line"),
    [
        ([L4], {"subnet_id": "subnet-1"}, "'aws-subnet: subnet-1'"),
        ([L4], {"market_type": "on-demand"}, "'aws-spot: true' or 'aws-spot: false'"),
        ([L4], {"aws_spot": "false"}, "entries of 'runs-on-list', write 'aws-spot: false'"),
        ([L4], {"max_cots": "5"}, "Write 'max-cost: 5'"),
        ([], FLAT | {"aws_subnet": "subnet-1"}, "Write 'subnet-id: subnet-1'"),
        ([], FLAT | {"ec2_region": "us-west-2"}, "Write 'aws-region: us-west-2'"),
        ([], FLAT | {"use_jit": "yes"}, "'use-jit: true'"),
        ([], FLAT | {"metadata_options": '{"HttpToken": "x"}'}, "'HttpTokens'"),
        ([], FLAT | {"availability_zones_config": '[{"subnet": "x"}]'}, "'subnetId'"),
        ([], FLAT | {"availability_zones_config": '[{"subnetId": ""}]'}, "'subnetId: none'"),
    ],
)
def test_an_input_that_would_do_nothing_is_refused(refused, entries, inputs, line):
    assert line in refused(*entries, **inputs)


def test_an_undeclared_input_that_says_what_happens_anyway_is_no_fault(steps):
    steps.started(**FLAT, ec2_region="us-east-1", key_name="ci", ec2_instance_count="2")


@pytest.mark.parametrize("key", ["aws-subnet", "aws-security-group"])
def test_another_region_needs_its_own_network(refused, key):
    ids = {"aws-subnet": "subnet-1", "aws-security-group": "sg-1"}
    item = WEST | {name: value for name, value in ids.items() if name != key}
    assert f"'{key}: none'" in refused(entry() | ids | {"fallback": [item]})


def test_so_does_a_zone_of_machulavs(refused):
    zones = json.dumps([{"imageId": AMI, "region": "us-west-2"}])
    assert "'subnetId: none'" in refused(
        **FLAT, subnet_id="subnet-1", availability_zones_config=zones
    )


@pytest.mark.parametrize("inputs", [{"gpu": "A100"}, {"runs_on_list": "{gpu: H200}"}])
@pytest.mark.moto
def test_eight_gpus_are_not_bought_for_one(refused, inputs):
    error = refused(**inputs)
    assert "has 8, and all are paid for" in error
    assert "write 'aws-type: p" in error


@pytest.mark.parametrize(
    "keys",
    [{"gpu": "A100:2"}, {"aws-type": "p4d.24xlarge"}, {"max-hourly-price": 40}, {"max-cost": 500}],
)
@pytest.mark.moto
def test_they_are_bought_for_someone_who_has_seen_the_size(steps, sandbox, keys):
    sandbox.ec2.account.prices["p4d.24xlarge"] = 22
    steps.started({"gpu": "A100", "aws-spot": False} | keys)
    assert tried(sandbox) == [("p4d.24xlarge", "on-demand")]


@pytest.mark.moto
def test_a_sold_out_model_does_not_fall_back_to_eight_of_another(steps, sandbox):
    sandbox.ec2.sell_out(region="us-east-1")
    steps.start({"gpu": ["T4", "A100"], "fallback": [{"gpu": "H200"}]})
    assert {name[:4] for name, _ in tried(sandbox)} == {"g4dn"}


@pytest.mark.moto
def test_a_merge_queues_run_tries_spot_last(steps, sandbox):
    sandbox.ec2.sell_out(region="us-east-1")
    steps.start(entry(aws_spot=True, fallback=[WEST]), env={"GITHUB_EVENT_NAME": "merge_group"})
    assert [market for _, market in tried(sandbox)] == ["on-demand", "on-demand"]
    assert region_of(sandbox.ec2.calls("RunInstances")[-1]) == "us-west-2"


def test_so_does_serve_for_such_a_run(scene, sandbox):
    sandbox.github.runs[scene.submit(job())].event = "merge_group"
    assert scene.dispatcher(entry(aws_spot=True)).status == 0
    assert tried(sandbox) == [("g5.xlarge", "on-demand")]


@pytest.mark.parametrize(
    "name",
    [
        *("RTX PRO 6000", "RTX PRO Server 6000", "RTX 6000 Ada", "RTX A6000", "RTX 4070 Ti Super"),
        *("Tesla T4", "NVIDIA L40S", "A100 80GB", "A100 SXM4 40GB", "A100 SXM 40GB", "H100 PCIe"),
        *("H100 NVL", "H100 Mega 80GB", "GH200 480GB", "AMD Instinct MI300X", "Radeon Pro V520"),
    ],
)
def test_a_models_name_needs_no_spaces(name):
    assert Gpu.named(name.replace(" ", "").lower()) == Gpu.named(name)


@pytest.mark.parametrize(
    ("entries", "inputs", "said"),
    [
        ([{"ssh-host": "gpu-1", "allow-forks": True}], {}, "run as your own user on gpu-1"),
        ([L4 | {"fallback": [{"slurm-host": "login"}]}], {"allow_forks": "true"}, "user on login"),
        ([L4 | {"aws-instance-profile": "ci", "allow-forks": True}], {}, "'aws-instance-profile'"),
        ([google(gcp_service_account="default", allow_forks=True)], {}, "'gcp-service-account'"),
        ([], FLAT | {"iam_role_name": "ci", "allow_forks": "true"}, "'iam-role-name'"),
        ([{"ssh-host": "ci@gpu-1"}], {"run_runner_as_user": "nobody"}, "'ssh-host: nobody@gpu-1'"),
    ],
)
def test_no_stranger_gets_a_login_of_yours(refused, entries, inputs, said):
    assert said in refused(*entries, **inputs)


@pytest.mark.parametrize("label", ["[gpu]", "{gpu}"])
def test_a_label_that_stop_would_misread_is_refused(refused, label):
    assert "Write 'runs-on: gpu'" in refused(entry(runs_on=[label]))


@pytest.mark.parametrize(
    "label", ["[gpu", "'gpu'", '"gpu"', "- gpu", "a: b", "none", "x.yml", "#1"]
)
def test_stop_takes_any_label_that_start_writes(steps, sandbox, label):
    written = steps.started(entry(runs_on=[label])).outputs["label"]
    steps.started(entry(runs_on="other"))
    assert steps.stop(label=written).status == 0
    assert [instance.tags["Label"] for instance in sandbox.ec2.running] == ["other"]


def test_a_forks_checkout_does_not_choose_the_machine(steps, sandbox, tmp_path):
    (tmp_path / "runners.yml").write_text(json.dumps(entry(aws_type="p5.48xlarge")))
    sandbox.github.files["acme/kernels", "runners.yml", "abc"] = json.dumps(entry()).encode()
    event = {"repository": {"id": 1}, "pull_request": {"head": {"repo": {"id": 2}}}}
    (tmp_path / "event").write_text(json.dumps(event))
    env = {"GITHUB_WORKSPACE": str(tmp_path), "GITHUB_EVENT_PATH": str(tmp_path / "event")}
    steps.started(runs_on_list="runners.yml", env=env | {"GITHUB_WORKFLOW_SHA": "abc"})
    assert tried(sandbox) == [("g5.xlarge", "on-demand")]
