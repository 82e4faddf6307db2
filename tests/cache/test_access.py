"""Who can read and write a cache, against a real S3 service that enforces a session's policy."""

import json

import boto3
import pytest
from botocore.exceptions import ClientError

from provisioner.sandbox.seats import setting_in
from provisioner.sandbox.service import Answer, reply
from tests.rig.caches import IN_A_PULL, ON_MAIN, cache_settings
from tests.rig.minio import BUCKET
from tests.rig.scene import job
from tests.rig.steps import entry, google, leftovers

pytestmark = [pytest.mark.slow, pytest.mark.moto, pytest.mark.usefixtures("with_the_role")]

OWN = "cache/acme/kernels/gpu"
OTHERS = ("cache/acme/kernels2/gpu", "cache/acme/kernels/gpu2", "machines/m")


def fortnight(sandbox):
    return int(sandbox.clock.now() // (14 * 86400))


def rights(minio, settings, folder):
    """Returns what the machine's session can really do in the folder."""
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    session = boto3.Session(*(setting_in(settings, name) for name in names), "us-east-1")
    s3, found = session.client("s3", endpoint_url=minio.url), set()
    minio.s3.put_object(Bucket=BUCKET, Key=f"{folder}/data/a")
    for name, (call, given) in {
        "read": (s3.get_object, {"Key": f"{folder}/data/a"}),
        "list": (s3.list_objects_v2, {"Prefix": f"{folder}/data/"}),
        "write": (s3.put_object, {"Key": f"{folder}/data/b"}),
        "unlock": (s3.delete_object, {"Key": f"{folder}/locks/a"}),
        "delete": (s3.delete_object, {"Key": f"{folder}/data/a"}),
    }.items():
        try:
            call(Bucket=BUCKET, **given)
            found.add(name)
        except ClientError as error:
            if error.response["Error"]["Code"] != "AccessDenied":
                raise
    return found


READS, WRITES = {"read", "list"}, {"read", "list", "write", "unlock"}


@pytest.mark.parametrize(
    ("env", "allowed"),
    [
        (ON_MAIN, WRITES),
        (ON_MAIN | {"GITHUB_EVENT_NAME": "schedule"}, WRITES),
        (IN_A_PULL, READS),
        (ON_MAIN | {"GITHUB_EVENT_NAME": "pull_request_target"}, READS),
        (ON_MAIN | {"GITHUB_REF": "refs/tags/main"}, READS),
        (ON_MAIN | {"GITHUB_REF": "refs/heads/main2"}, READS),
    ],
)
def test_only_the_default_branch_writes_and_nobody_reaches_another_cache(
    steps, sandbox, minio, env, allowed
):
    started = steps.started(entry(runs_on="GPU-123-1", cache=True), env=env)
    settings, now = cache_settings(sandbox, sandbox.ec2.running[0]), fortnight(sandbox)
    assert rights(minio, settings, f"{OWN}/{now}/set") == allowed
    assert rights(minio, settings, f"{OWN}/{now - 1}/set") == READS
    assert [rights(minio, settings, f"{other}/{now}/set") for other in OTHERS] == [set()] * 3
    assert setting_in(settings, "AWS_SECRET_ACCESS_KEY") not in started.log + started.summary


def test_a_run_that_a_fork_caused_gets_no_session(steps, sandbox, minio, tmp_path):
    event = {"repository": {"id": 1}, "pull_request": {"head": {"repo": {"id": 2}}}}
    (tmp_path / "event").write_text(json.dumps(event))
    env = {"GITHUB_EVENT_PATH": str(tmp_path / "event"), "GITHUB_EVENT_NAME": "pull_request_target"}
    steps.started(entry(cache=True), env=ON_MAIN | env)
    assert cache_settings(sandbox, sandbox.ec2.running[0]) == ""
    assert not any("Policy" in call.parameters for call in sandbox.ec2.log)


@pytest.mark.parametrize(
    ("label", "run", "allowed"),
    [
        ("gpu-9", {}, WRITES),
        ("gpu", {}, READS),
        ("gpu-9", {"event": "pull_request"}, READS),
        ("gpu-9", {"branch": "topic"}, READS),
    ],
)
def test_serve_judges_by_the_jobs_run_and_not_by_its_own(
    scene, sandbox, minio, label, run, allowed
):
    scene.submit(job("test", label), run_id=9)
    vars(sandbox.github.runs[9]).update(run)
    assert scene.dispatcher(entry(cache=True), env=ON_MAIN).status == 0
    settings = cache_settings(sandbox, sandbox.ec2.instances[0])
    assert rights(minio, settings, f"{OWN}/{fortnight(sandbox)}/set") == allowed


def test_a_reader_falls_back_one_fortnight_and_a_writer_begins_anew(steps, sandbox, minio):
    def folders(env):
        steps.started(google(cache="/cache"), env=env)
        return setting_in(cache_settings(sandbox, sandbox.gce.vms[-1]), "FOLDERS").split(":")[:2]

    now, name = folders(ON_MAIN)[1].split("/")
    for age, read_from in ((2, ""), (1, f"{int(now) - 1}/{name}")):
        minio.s3.put_object(Bucket=BUCKET, Key=f"{OWN}/{int(now) - age}/{name}/snapshots/a")
        assert folders(IN_A_PULL) == [read_from, ""]
    assert folders(ON_MAIN) == ["", f"{now}/{name}"]


def test_with_the_store_down_a_matrix_starts_cold_after_one_warning(steps, sandbox, store):
    sandbox.s3.fault("*", reply(Answer(503)), times=None)
    started = steps.started(entry(cache=True, count=3), env=ON_MAIN, monthly_budget="none")
    assert started.warnings.count("gpu starts with no cache") == 1
    assert [cache_settings(sandbox, machine) for machine in sandbox.ec2.running] == [""] * 3
    assert (steps.stop(entry(cache=True)).status, leftovers(sandbox)) == (0, [])


def test_a_cache_stays_where_earlier_releases_look_for_it(steps, sandbox, minio):
    """Never change this sample, or two releases would mix their keys in one set."""
    steps.started(entry(cache=True), env=ON_MAIN)
    found = minio.s3.list_objects_v2(Bucket=BUCKET, Prefix="cache/")["Contents"]
    folder = f"{OWN}/{fortnight(sandbox)}/ab9647863d66"
    assert [(item["Key"], item["ETag"][1:9]) for item in found] == [
        (f"{folder}/config", "d2e0f5d8"),
        (
            f"{folder}/keys/0d6fc37a24a237fd4a9db43afb1b163152b8dc38595cf834178ff5bc0d427c90",
            "f515ddc7",
        ),
    ]
