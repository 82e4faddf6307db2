"""The store, against a real S3 service and against moto."""

import base64
import io
import json
import os
import re
from urllib.parse import parse_qs, urlsplit

import boto3
import pytest
import yaml
from botocore.exceptions import ClientError

from provisioner.backends.ec2.bucket import Bucket
from provisioner.backends.ec2.login import AwsSettings
from provisioner.backends.ec2.replies import STORE_SHAPES
from provisioner.boot.console import Console
from provisioner.inputs.account import read_store
from provisioner.model.store import StoreAddress
from provisioner.runtime.clock import parse_timestamp
from provisioner.runtime.log import Log
from provisioner.runtime.text.fields import Fields
from provisioner.runtime.threads import gather
from provisioner.sandbox.seats import setting_in
from provisioner.sandbox.service import Answer, lose_reply, reply
from provisioner.sandbox.stacks import Stack
from tests.rig.minio import BUCKET, fetch
from tests.rig.needs import ROOT
from tests.rig.shared_vm import fit_four_cards
from tests.rig.steps import BriskClock, entry, leftovers, shared
from tests.rig.vm import runner_with

pytestmark = [pytest.mark.slow, pytest.mark.moto]

TEMPLATE = yaml.safe_load((ROOT / "iam/github-oidc-role.yml").read_text())
# This does not compress, and is three times what user data can hold.
LONG_SCRIPT = f"# {base64.b64encode(os.urandom(48_000)).decode()}\necho script >>/mnt/events"


@pytest.fixture
def clock():
    return BriskClock()


def open_bucket(sandbox, address, near="us-east-1"):
    key, secret = (sandbox.secrets[f"AWS_{name}_KEY"] for name in ("ACCESS", "SECRET"))
    login, where = (
        AwsSettings(access_key=key, secret_key=secret),
        read_store(Fields("Input", {"store": address})),
    )
    return Bucket(where, login, near, sandbox.clock, Log(io.StringIO()))


@pytest.mark.parametrize("service", ["minio", "store"])
def test_writers_at_once_lose_no_change(request, steps, sandbox, service):
    request.getfixturevalue(service)
    writers = [open_bucket(sandbox, steps.inputs["store"] + "/team/") for _ in range(5)]
    gather(lambda n: writers[n].change("machines/m/list", lambda text: f"{text}{n}"), range(5))
    link = writers[0].link("machines/m/list", 60)
    assert "/team/machines/m/list?" in link.url
    assert sorted(fetch(link.url)[1]) == list("01234")


def test_a_machines_session_reads_only_its_own_folder_and_writes_nothing(
    steps, sandbox, minio, with_the_role
):
    sandbox.ec2.account.longest_session_s = 21600
    started = steps.started(shared(count=2), shared(runs_on="other", count=2))
    own, other = (
        f"machines/{each.tags['provisioner:runner']}/mailbox" for each in sandbox.ec2.running
    )
    name = own.split("/")[1]
    call = next(
        c
        for c in sandbox.ec2.calls("AssumeRoleWithWebIdentity")
        if name in c.parameters.get("Policy", "") and c.answer.status == 200
    )
    login = re.findall(
        r"<(?:AccessKeyId|SecretAccessKey|SessionToken)>([^<]*)", call.answer.body.decode()
    )
    link = setting_in(sandbox.ec2.running[0].script, "BOOT_LINK")
    assert parse_qs(urlsplit(link).query)["X-Amz-Security-Token"] == [login[2]]
    assert not any(secret in started.log for secret in login)
    s3 = boto3.Session(*login, region_name="us-east-1").client("s3", endpoint_url=minio.url)
    assert s3.get_object(Bucket=BUCKET, Key=own)["Body"].read().startswith(b"provisioner-mailbox 1")
    for operation, key in ((s3.get_object, other), (s3.put_object, own)):
        with pytest.raises(ClientError, match="AccessDenied"):
            operation(Bucket=BUCKET, Key=key)


@pytest.mark.parametrize(("longest_h", "open_h"), [(12, 6.5), (6, 6), (1, 1)])
def test_a_machine_is_open_for_as_long_as_its_link_lasts(
    steps, sandbox, store, with_the_role, longest_h, open_h
):
    sandbox.ec2.account.longest_session_s = longest_h * 3600
    steps.started(shared())
    [machine] = sandbox.ec2.running
    until = parse_timestamp(machine.tags["provisioner:open-until"])
    assert (until - machine.launched_at) / 3600 == pytest.approx(open_h, abs=0.05)
    assert (
        len([c for c in sandbox.ec2.log if "Policy" in c.parameters and c.answer.status == 200])
        == 1
    )


def test_a_real_machine_boots_and_gets_its_runners_from_the_real_service(
    steps, sandbox, vm, minio, with_the_role
):
    fit_four_cards(vm)
    sandbox.github.archives["x64"] = runner_with()
    steps.started(shared(count=2, keep_warm="2s", pre_runner_script=LONG_SCRIPT))
    vm.boot(sandbox.ec2.running[0].script)
    assert vm.wait() == 0, vm.console
    assert (vm.events.count("script"), vm.events.count("job 1001")) == (1, 2)
    assert "X-Amz" not in vm.console


def test_with_a_store_no_part_of_the_boot_is_left_out(steps, sandbox, store):
    everything = entry(
        gpu="A10G",
        aws_spot=True,
        docker_pull="ubuntu",
        local_disk=True,
        pre_runner_script=LONG_SCRIPT,
    )
    assert "pre-runner-script" in steps.start(everything, store="").error
    assert steps.started(everything).warnings == ""
    script = sandbox.ec2.running[0].script
    whole = sandbox.s3.read(setting_in(script, "BOOT_LINK"))
    assert all(
        part in whole for part in ("has_notice", "pull_images", "use_local_disks", "REPORT_SCRIPT")
    )
    assert setting_in(script, "DEADLINE") == setting_in(whole, "DEADLINE")


def test_a_script_that_fits_is_not_put_in_the_store(steps, sandbox, store):
    steps.started(entry())
    assert not any("/machines/" in call.path for call in sandbox.s3.log)


def test_with_the_store_down_a_script_that_can_be_made_to_fit_still_boots(steps, sandbox, store):
    sandbox.s3.fault("*", reply(Answer(503)), times=None)
    result = steps.started(
        entry(gpu="A10G", pre_runner_script=LONG_SCRIPT[:7000]), monthly_budget="none"
    )
    assert "could not be put in the store" in result.warnings


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (Answer(403), "could not be fetched; curl exited with status 22"),
        (Answer(200, b"touch /mnt/ran"), "does not match its checksum"),
    ],
)
def test_a_script_that_is_missing_or_changed_fails_the_boot_after_the_deadline_is_set(
    steps, sandbox, vm, store, answer, said
):
    steps.started(entry(pre_runner_script=LONG_SCRIPT))
    sandbox.s3.fault("GetObject", reply(answer), times=None)
    vm.boot(sandbox.ec2.running[0].script)
    vm.wait()
    assert f"step 'store': the boot script {said}" in Console(vm.console).failure
    assert (vm.events[0][:13], vm.events[-1]) == ("shutdown -h +", "poweroff")
    assert not (vm.shared / "ran").exists()


def test_a_write_whose_reply_is_lost_sends_its_runner_once(steps, sandbox, store):
    sandbox.s3.fault("PutObject", lose_reply, when=lambda call: call.path.endswith("mailbox"))
    steps.started(shared(count=2))
    [machine] = sandbox.ec2.instances
    key = f"machines/{machine.tags['provisioner:runner']}/mailbox"
    assert len(sandbox.s3.read(f"http://s3/{store[5:]}/{key}").splitlines()) == 2


def test_a_store_that_is_gone_is_named_before_any_launch_and_holds_up_no_stop(
    steps, sandbox, minio
):
    steps.started(shared(count=2))
    result = steps.start(shared(), store="s3://deleted")
    assert (result.status, len(sandbox.ec2.instances)) == (2, 1)
    assert "The store s3://deleted does not exist" in result.error
    minio.close()
    stopped = steps.stop(shared())
    assert (stopped.status, leftovers(sandbox)) == (0, []), stopped.log


def test_a_link_names_the_buckets_own_region(sandbox, monkeypatch):
    address = sandbox.s3.add_bucket("eu-west-1")
    assert "%2Feu-west-1%2Fs3" in open_bucket(sandbox, address).link("machines/m/x", 60).url
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setattr(Bucket, "region", "eu-west-1")
    link = open_bucket(sandbox, "s3://ours").link("machines/m/x", 60)
    assert link.url.startswith("https://ours.s3.eu-west-1.amazonaws.com/machines/m/x?")


@pytest.mark.parametrize(
    ("typed", "prefix"),
    [
        ("s3://ours", ""),
        (" S3://ours/ \n", ""),
        ("ours", ""),
        ("arn:aws:s3:::ours", ""),
        ("s3://ours//a/b", "a/b/"),
    ],
)
def test_the_address_is_read_as_people_type_it(typed, prefix):
    assert read_store(Fields("Input", {"store": typed})) == StoreAddress("ours", prefix)


def as_init_makes_it(sandbox, store, subjects):
    """Gives moto's bucket the template's settings, and the tag that CloudFormation adds."""
    s3, bucket = (
        boto3.client("s3", "us-east-1", aws_access_key_id="a", aws_secret_access_key="b"),
        {"Bucket": store[5:]},
    )
    given = TEMPLATE["Resources"]["StoreBucket"]["Properties"]
    s3.put_public_access_block(
        **bucket, PublicAccessBlockConfiguration=given["PublicAccessBlockConfiguration"]
    )
    rules = [
        {
            "Status": r["Status"],
            "Filter": {"Prefix": r["Prefix"]},
            "Expiration": {"Days": r["ExpirationInDays"]},
        }
        for r in given["LifecycleConfiguration"]["Rules"]
    ]
    s3.put_bucket_lifecycle_configuration(**bucket, LifecycleConfiguration={"Rules": rules})
    sandbox.s3.moto.put_bucket_tagging(store[5:], {"aws:cloudformation:stack-name": "ours"})
    parameters = {
        "Subjects": ",".join(f"repo:acme/kernels:{s}" for s in subjects),
        "CreateProvider": "true",
    }
    sandbox.ec2.account.stacks.stacks["us-east-1", "ours"] = Stack(
        template="Outputs: {Backstop: {}}", parameters=parameters
    )
    sandbox.s3.log.clear()


def store_lines(result):
    return "\n".join(
        line for line in result.log.splitlines() if "store" in line or "machines/" in line
    )


def test_doctor_passes_the_bucket_of_the_template_with_exactly_the_shipped_rights(
    steps, sandbox, store
):
    as_init_makes_it(sandbox, store, ["ref:refs/heads/main", "environment:provisioner"])
    said = store_lines(steps.run("doctor", [shared()]))
    assert re.findall(r"(?m)^ *(\w+) +store", said) == ["ok"] * 5, said
    called = {call.operation for call in sandbox.s3.log}
    # Doctor deletes nothing. The tests of the cache and of the webhook show who does.
    called.add("DeleteObject")
    assert called == {name.title().replace("_", "") for name in STORE_SHAPES["s3"]}
    # Three of S3's actions are not named as their calls are.
    actions = {
        "GetPublicAccessBlock": "GetBucketPublicAccessBlock",
        "GetBucketLifecycleConfiguration": "GetLifecycleConfiguration",
        "ListObjectsV2": "ListBucket",
    }
    shipped = json.loads((ROOT / "iam/store-policy.json").read_text())["Statement"]
    granted = {action for statement in shipped for action in statement["Action"]}
    assert granted == {f"s3:{actions.get(name, name)}" for name in called}
    *own, _ = TEMPLATE["Resources"]["StoreRights"]["Properties"]["PolicyDocument"]["Statement"]
    text = (
        json.dumps(own).replace("${AWS::Partition}", "aws").replace("${StoreBucket}", "YOUR-BUCKET")
    )
    assert json.loads(re.sub(r'{"Fn::Sub": (".*?")}', r"\1", text)) == shipped


def test_doctor_says_who_else_controls_the_store(steps, sandbox, store):
    as_init_makes_it(
        sandbox, store, ["ref:refs/heads/main", "ref:refs/heads/main2", "pull_request"]
    )
    said = " ".join(steps.run("doctor", [shared()]).log.split())
    assert "that is repo:acme/kernels:ref:refs/heads/main2, repo:acme/kernels:pull_request." in said


def test_doctor_warns_of_a_bare_bucket_and_fails_one_that_ignores_conditions(steps, sandbox, store):
    said = store_lines(steps.run("doctor", [entry()]))
    assert "does not block public access" in said
    assert "nothing in machines/ ever expires" in said
    assert "no function is known to end a hung" in said
    sandbox.s3.fault("PutObject", reply(Answer(200, headers={"ETag": '"1"'})), times=None)
    result = steps.run("doctor", [entry()])
    assert (result.status, "ignores the condition" in result.log) == (1, True)


def test_doctor_can_write_the_real_service_as_the_role(steps, minio, with_the_role):
    result = steps.run("doctor", [shared()])
    assert (result.status, "s3://ci-store in us-east-1 can be written" in result.log) == (
        0,
        True,
    ), result.log


def test_doctor_counts_a_shared_machine_once_and_can_prove_it_live(steps, sandbox, store):
    sandbox.ec2.account.quotas["L-DB2E81BA"] = 48
    result = steps.run("doctor", [shared(count=4)], live="true")
    assert (result.status, leftovers(sandbox)) == (0, []), result.log
    assert "is ended, and its runner is removed" in result.log
    assert not re.search(r"(?m)^ *warning .*quota", result.log)


def test_prices_of_a_shared_entry_need_no_store(cli):
    result = cli("offers", "--runs-on-list", json.dumps([shared()]))
    assert (result.exit_code, "g5.12xlarge" in result.output) == (0, True), result.output


def test_doctor_warns_of_a_rule_that_would_expire_a_cache_in_use(steps, sandbox, store):
    rule = {"Status": "Enabled", "Filter": {"Prefix": ""}, "Expiration": {"Days": "7"}}
    sandbox.s3.moto.put_bucket_lifecycle(store[5:], [rule])
    assert "cache/ expires after 7 days, while it is in use" in steps.run("doctor", [entry()]).log
