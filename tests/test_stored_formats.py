"""A lease that an earlier release stored is read whole. Never change these samples."""

import json
from datetime import datetime, timezone
from urllib.parse import parse_qsl

import pytest
from google.cloud.compute_v1 import Instance

from provisioner.backends.ec2 import instances as ec2
from provisioner.backends.gce import instances as gce
from provisioner.backends.kubernetes import machines as kubernetes
from provisioner.backends.remote.records import encode, read_machines
from provisioner.boot import mailbox
from provisioner.errors import ProvisionerError
from provisioner.lifecycle.hook_state import HookState
from provisioner.model import Place
from provisioner.model.lease import Run, read_lease
from provisioner.model.spend import Books

EC2_TAGS = {
    "provisioner:schema": "1",
    "provisioner:repository": "acme/kernels",
    "provisioner:run": "9/2",
    "provisioner:label": "GPU é+1",
    "provisioner:runner": "provisioner-9-2-0123abcd",
    "provisioner:expires": "2030-01-02T03:04:05Z",
}
GCE_METADATA = (
    '{"schema": "1", "repository": "acme/kernels", "run": "9/2", "label": "GPU \\u00e9+1", '
    '"runner": "provisioner-9-2-0123abcd", "expires": "2030-01-02T03:04:05Z"}'
)
REMOTE_LEASE = (
    "provisioner:schema=1&repository=acme/kernels&run=9/2&label=GPU+%C3%A9%2B1"
    "&runner=provisioner-9-2-0123abcd&expires=2030-01-02T03:04:05Z"
)


def on_ec2():
    instance = {
        "InstanceId": "i-1",
        "InstanceType": "g5.xlarge",
        "State": {"Name": "running"},
        "LaunchTime": datetime(2030, 1, 1, tzinfo=timezone.utc),
        "Tags": [{"Key": key, "Value": value} for key, value in EC2_TAGS.items()],
    }
    return ec2.read_machine(instance, Place("ec2", "us-east-1"))


def on_compute_engine():
    metadata = {"items": [{"key": "provisioner-lease", "value": GCE_METADATA}]}
    instance = Instance(name="vm", labels={"provisioner": "lease"}, metadata=metadata)
    return gce.read_machine(instance, Place("gce", "acme-ci"))


def on_a_host():
    line = f"record\tprovisioner-9-2-0123abcd\t{REMOTE_LEASE}\t1893456000\t\t0\t\tyes"
    return read_machines(line, Place("host", "gpu-1"), 0)[0]


def in_a_slurm_comment():
    line = f"job\tprovisioner-9-2-0123abcd\t41\tRUNNING\tgpu\tnode-1\t{REMOTE_LEASE}"
    return read_machines(line, Place("slurm", "login"), 0)[0]


def on_a_job():
    metadata = {
        "name": "provisioner-9-2-0123abcd",
        "creationTimestamp": "2030-01-01T00:00:00Z",
        "labels": {"provisioner": "lease", "provisioner/name": "provisioner-9-2-0123abcd"},
        "annotations": {
            "provisioner/lease": GCE_METADATA,
            "provisioner/type": "2xH100",
            "provisioner/for-command": "false",
        },
    }
    [machine] = kubernetes.read_machines(
        [{"metadata": metadata, "spec": {}}], [], Place("kubernetes", "ci")
    )
    return machine


@pytest.mark.parametrize(
    "read", [on_ec2, on_compute_engine, on_a_host, in_a_slurm_comment, on_a_job]
)
def test_a_lease_of_schema_1_is_read_whole(read):
    lease = read().lease
    assert lease.repository == "acme/kernels"
    assert lease.run == Run("9", 2)
    assert lease.label == "GPU é+1"
    assert lease.runner == "provisioner-9-2-0123abcd"
    assert lease.expires == datetime(2030, 1, 2, 3, 4, 5, tzinfo=timezone.utc)
    assert lease.one_job is None
    assert lease.repository_id == ""
    assert lease.regions == ()


def test_the_optional_fields_of_schema_1_are_read():
    stored = f"{REMOTE_LEASE}&one-job=false&repository-id=41&regions=us-east-1%2Cus-west-2"
    line = f"job\tprovisioner-9-2-0123abcd\t41\tRUNNING\tgpu\tnode-1\t{stored}"
    lease = read_machines(line, Place("slurm", "login"), 0)[0].lease
    assert lease.one_job is False
    assert lease.repository_id == "41"
    assert lease.regions == ("us-east-1", "us-west-2")
    assert encode(lease) == stored


@pytest.mark.parametrize(
    ("run", "runner", "served_for"),
    [
        ("manual", "provisioner-9-2-5e70abcd", Run("9", 2)),
        ("9/2", "provisioner-9-2-5e70abcd", None),
    ],
)
def test_a_served_machine_is_known_by_its_run_and_its_name(run, runner, served_for):
    stored = (
        f"provisioner:schema=1&repository=acme/kernels&run={run}&label=l4"
        f"&runner={runner}&expires=2030-01-02T03:04:05Z"
    )
    line = f"job\t{runner}\t41\tRUNNING\tgpu\tnode-1\t{stored}"
    assert read_machines(line, Place("slurm", "login"), 0)[0].lease.served_run == served_for


def test_a_lease_of_schema_2_is_read_whole():
    stored = (
        "provisioner:schema=2&repository=acme/kernels&run=manual&label=l4"
        "&runner=provisioner-9-2-5e70abcd&expires=2030-01-02T03:04:05Z"
        "&seats=8&scope=0123456789ab-9&open-until=2030-01-01T20:34:05Z&one-job=true"
    )
    lease = read_lease(dict(parse_qsl(stored.removeprefix("provisioner:"))))
    assert (lease.share.seats, lease.share.only_run) == (8, "9")
    assert lease.share.open_until == datetime(2030, 1, 1, 20, 34, 5, tzinfo=timezone.utc)
    assert lease.first_runner == "provisioner-9-2-5e70abcd-1"
    assert encode(lease) == stored


def test_a_lease_with_a_hold_is_read_whole():
    stored = f"{REMOTE_LEASE}&hold-seconds=1800&held-since=2030-01-01T05:06:07Z&one-job=true"
    lease = read_lease(dict(parse_qsl(stored.removeprefix("provisioner:"))))
    assert lease.hold_s == 1800
    assert lease.held_since == datetime(2030, 1, 1, 5, 6, 7, tzinfo=timezone.utc)
    assert encode(lease) == stored


MAILBOX = "provisioner-mailbox 1\n123456 1893456000 .runner=e30= .credentials=w6k=\n"


def test_a_mailbox_of_schema_1_is_kept_whole_and_written_as_it_was():
    files, now = {".runner": "{}", ".credentials": "é"}, 1893456000
    assert mailbox.changed("", {"provisioner-9-2-5e70abcd-123456": files}, [], now) == MAILBOX
    assert mailbox.changed(MAILBOX, {}, [], now + 60) == MAILBOX


def test_a_mailbox_of_a_newer_schema_is_not_written_over():
    with pytest.raises(ProvisionerError, match="needs a newer provisioner"):
        mailbox.changed(MAILBOX.replace("mailbox 1", "mailbox 2"), {}, [], 0)


RECORD = (
    '{"schema":1,"name":"provisioner-9-2-0123abcd","repository":"acme/kernels",'
    '"workflow":"CI \\u00e9","entry":"gpu","backend":"ec2","place":"us-east-1","zone":"us-east-1a",'
    '"machine-type":"g5.xlarge","market":"spot","reserved-at":1893455000.5,"began-at":1893455100,'
    '"ended-at":1893459600,"price":0.5,"highest-price":1.006,"on-demand-price":1.006,'
    '"is-exact":true,"in-jobs-s":null}'
)
BOOKS = f'{{"schema": 1, "budget": 500.0, "settled": {{"2029-12": 12.5}}, "reserved": [{RECORD}]}}'


def test_the_books_and_a_machines_record():
    books = Books.read(BOOKS)
    assert json.loads(books.as_text()) == json.loads(BOOKS)
    [charge] = books.reserved.values()
    assert (books.budget, charge.workflow) == (500, "CI é")
    assert {str(m): charge.hours_within(*m.span) for m in charge.months()} == {
        "2029-12": 0.25,
        "2030-01": 1,
    }


HOOK_STATE = (
    '{"schema": 1, "workflow": "acme/kernels/gpu-dispatcher.yml", "heard-at": 1893456000.5, '
    '"awake-until": 0, "woken-by": "0123456789abcdef", "error": "", "labels": ["l4", "l4-*"], '
    '"organization": "acme", "serving": false, "searched-at": 1893455000}'
)


def test_what_the_webhook_and_the_dispatcher_share():
    state = HookState.read(HOOK_STATE)
    assert (state.workflow, state.heard_at) == ("acme/kernels/gpu-dispatcher.yml", 1893456000.5)
    assert state.with_the_marker(0, ["l4", "l4-*"], state.searched_at) == HOOK_STATE
    assert HookState.read(HOOK_STATE.replace('"schema": 1', '"schema": 2')) is None
