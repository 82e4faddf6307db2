"""A teardown must not pass without looking where a machine may be."""

import json

import pytest

from provisioner.sandbox import ec2, github
from provisioner.sandbox.github_state import Run
from provisioner.sandbox.service import Answer, reply
from tests.rig.steps import WEST, entry, google, leftovers

NO_AWS = {"aws_access_key": "", "aws_secret_key": ""}
GOOGLES_LOGIN = {"GOOGLE_CLOUD_PROJECT": "acme-ci"}
DENIED = reply(Answer.json(403, {"error": {"message": "Required 'compute.instances.list'"}}))


@pytest.fixture
def abandon(steps, sandbox):
    """Starts a machine whose run then ends with no stop."""

    def abandon(listed):
        steps.started(listed)
        sandbox.github.runs[123] = Run(status="completed")

    return abandon


@pytest.fixture
def runners_file(sandbox):
    def runners_file(content):
        text = content if isinstance(content, str) else json.dumps(content)
        sandbox.github.files["acme/kernels", ".github/runners.yml", ""] = text.encode()

    return runners_file


def passes(result):
    assert result.status == 0, result.log
    return result


def test_reap_searches_every_region_unless_it_is_narrowed(steps, sandbox, abandon):
    abandon(entry(**WEST))
    passes(steps.reap(aws_region="us-east-1"))
    assert sandbox.ec2.running
    assert passes(steps.reap(env={"AWS_REGION": "us-east-1"})).warnings == ""
    assert leftovers(sandbox) == []


@pytest.mark.moto
def test_reap_fails_if_it_may_not_list_the_regions(steps, sandbox):
    sandbox.ec2.fault("DescribeRegions", ec2.refuse("UnauthorizedOperation"), times=None)
    assert "name them in 'aws-region'" in steps.reap().error


@pytest.mark.parametrize("aws", [{}, NO_AWS])
def test_stop_and_reap_search_the_logins_project(steps, sandbox, abandon, aws):
    steps.started(google())
    passes(steps.stop(label="gpu", env=GOOGLES_LOGIN, **aws))
    assert leftovers(sandbox) == []
    abandon(google())
    passes(steps.reap(env=GOOGLES_LOGIN, **aws))
    assert leftovers(sandbox) == []


def test_a_vms_id_needs_no_list_beside_a_login(steps, sandbox):
    [started] = json.loads(steps.started(google()).outputs["runners"])
    passes(steps.stop(ec2_instance_id=started["id"], env=GOOGLES_LOGIN))
    assert leftovers(sandbox) == []


def test_a_google_login_that_is_for_something_else_fails_nothing(steps, sandbox):
    sandbox.gce.fault("*", DENIED, times=None)
    steps.started(entry())
    assert "Left out acme-ci" in passes(steps.stop(label="gpu", env=GOOGLES_LOGIN)).log
    assert "Left out acme-ci" in passes(steps.reap(env=GOOGLES_LOGIN)).log


@pytest.mark.moto
def test_a_failed_aws_login_does_not_hide_behind_googles(steps, sandbox):
    steps.started(entry())
    sandbox.github.runners.clear()
    assert steps.stop(label="gpu", env=GOOGLES_LOGIN, **NO_AWS).status == 1
    sandbox.ec2.fault("*", ec2.refuse("UnauthorizedOperation"), times=None)
    assert steps.reap(env=GOOGLES_LOGIN).status == 1


@pytest.mark.moto
def test_a_reap_that_can_search_nothing_fails(steps):
    assert "could not be searched" in steps.reap(**NO_AWS).error


@pytest.mark.parametrize("inputs", [{}, {"aws_region": "all"}, NO_AWS])
def test_reap_searches_the_places_of_the_runners_file(
    steps, sandbox, abandon, runners_file, inputs
):
    abandon(google())
    runners_file([google(), {"runs-on": "rocm", "ssh-host": "not-without-a-key"}])
    assert passes(steps.reap(**inputs)).warnings == ""
    assert leftovers(sandbox) == []


@pytest.mark.moto
def test_reap_fails_for_a_place_of_the_file_that_it_cannot_search(steps, sandbox, runners_file):
    runners_file([google(), entry()])
    assert "us-east-1 could not be searched" in steps.reap(env=GOOGLES_LOGIN, **NO_AWS).error
    sandbox.gce.fault("*", DENIED, times=None)
    assert "acme-ci could not be searched" in steps.reap(env=GOOGLES_LOGIN).error


@pytest.mark.parametrize("content", ["[{", [{"gcp-project": "not a name"}], None])
def test_a_file_that_cannot_be_read_only_warns(steps, sandbox, abandon, runners_file, content):
    abandon(entry())
    runners_file(content)
    if content is None:
        sandbox.github.fault("contents", github.refuse(403, "Not accessible"), times=None)
    assert "not searched" in passes(steps.reap()).warnings
    assert leftovers(sandbox) == []
