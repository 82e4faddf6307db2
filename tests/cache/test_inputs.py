"""The key, what it needs, and what doctor says of it."""

import json

import pytest

from provisioner.backends.common_keys import CACHE
from provisioner.errors import InputError
from provisioner.inputs.runs_on_list import read_requests
from provisioner.lifecycle.workflow_labels import check_labels
from provisioner.model.lease import Run
from provisioner.runtime.text.fields import Fields
from tests.rig.steps import WEST, entry


def read(*entries):
    return read_requests(Fields("Input", {"runs-on-list": json.dumps(entries)}), Run(), {}, print)


@pytest.mark.parametrize(
    ("typed", "folders"),
    [
        ("True", ("~/.cache",)),
        ("off", ()),
        (" $HOME/.ccache/ ,\n${HOME}//a b/./c", ("~/.ccache", "~/a b/c")),
        (["~/.cache/pip", "/cache", "true", "//cache/"], ("/cache", "~/.cache")),
    ],
)
def test_folders_are_read_as_people_type_them(typed, folders):
    assert CACHE.read(Fields("Entry 1:", {"cache": typed})) == folders


@pytest.mark.parametrize(
    "typed",
    [
        "pip",
        ".ccache",
        "~",
        "~/",
        "/",
        "/./",
        "~/../x",
        "~bob/x",
        "/a;b",
        "/a:b",
        "$RUNNER_TEMP/x",
        [f"/{n}" for n in range(11)],
    ],
)
def test_anything_else_is_refused(typed):
    with pytest.raises(InputError, match=r"Entry 1: 'cache' (is .* Give|names 11 folders)"):
        CACHE.read(Fields("Entry 1:", {"cache": typed}))


def test_a_fallback_item_has_a_cache_only_if_it_asks():
    [request] = read(entry(cache=True, fallback=[WEST, WEST | {"cache": "/cache"}]))
    assert [source.cache for source in request.sources] == [("~/.cache",), (), ("/cache",)]


@pytest.mark.parametrize("mode", ["start", "serve", "doctor"])
@pytest.mark.parametrize(
    ("store", "lack"), [("", "needs 'store'"), ("s3://ours", "needs an AWS role")]
)
@pytest.mark.moto
def test_what_it_lacks_is_named_before_any_launch(steps, sandbox, mode, store, lack):
    result = steps.run(mode, [entry(cache=True)], store=store)
    assert (result.status, sandbox.ec2.instances, sandbox.github.runners) == (2, [], {})
    assert f"'cache' is set for 'gpu', and {lack}" in result.error


def test_an_entry_for_forks_can_have_none():
    with pytest.raises(InputError, match="a stranger's job could read the cache"):
        read(entry(cache=True, allow_forks=True))


@pytest.mark.parametrize(
    ("events", "job", "is_written"),
    [
        ("[push, pull_request]", "runs-on: gpu-${{ github.run_id }}", True),
        ("{schedule: []}", "runs-on: gpu-${{ github.run_id }}", True),
        ("push", "steps: [{with: {mode: start}}]", True),
        ("push", "runs-on: gpu", False),
        ("pull_request", "runs-on: gpu-${{ github.run_id }}", False),
    ],
)
def test_doctor_names_a_cache_that_nothing_can_write(events, job, is_written):
    files = {"ci.yml": f"on: {events}\njobs:\n  test:\n    {job}\n"}
    details = [check.detail for check in check_labels(files, read(entry(cache=True)), [])]
    assert ("no job can write the cache of 'gpu'" not in details) is is_written
