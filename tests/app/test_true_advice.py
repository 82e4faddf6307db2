"""A fault that passes is outlasted, and one that does not gets the advice that mends it."""

import json
import time

import pytest
from botocore.compat import HAS_CRT

from provisioner.backends.gce import machine_types
from provisioner.backends.gce.price_list import PriceList
from provisioner.model import Market
from provisioner.sandbox.account import OLDER_QUOTA_NAMES
from provisioner.sandbox.gce_prices import GcePrices
from provisioner.sandbox.github_state import Run
from provisioner.sandbox.service import Answer, reply
from tests.rig.needs import ROOT
from tests.rig.project import Project
from tests.rig.steps import entry, leftovers, tried

DAY_S = 86400


def sts_refusal(message):
    detail = f"<Error><Code>InvalidIdentityToken</Code><Message>{message}</Message></Error>"
    return reply(Answer(400, f"<ErrorResponse>{detail}</ErrorResponse>".encode()))


@pytest.fixture
def by_role(steps, sandbox):
    steps.inputs |= {
        "aws-role": sandbox.ec2.account.role,
        "aws-access-key": "",
        "aws-secret-key": "",
    }


@pytest.mark.usefixtures("by_role")
@pytest.mark.moto
def test_every_mode_outlasts_a_logins_passing_error(steps, sandbox, clock):
    sandbox.github.runs[123] = Run()
    for mode in ("doctor", "start", "reap", "stop"):
        until = clock.now() + 10
        sandbox.ec2.fault(
            "AssumeRoleWithWebIdentity",
            sts_refusal("Couldn't retrieve verification key from your identity provider"),
            times=None,
            when=lambda call, until=until: call.at < until,
        )
        result = steps.run(mode, [entry(aws_disk=64)])
        assert (result.status, result.warnings) == (0, ""), result.log
    assert len(tried(sandbox)) == 2  # The first is doctor's dry run.
    assert leftovers(sandbox) == []


@pytest.mark.usefixtures("by_role")
@pytest.mark.parametrize(
    ("message", "advice"),
    [
        ("Couldn't retrieve verification key", "could not check the job's OIDC token"),
        ("No OpenIDConnect provider found in your account", "an OIDC provider for GitHub"),
    ],
)
@pytest.mark.moto
def test_a_lasting_one_is_not_blamed_on_the_roles_trust(steps, sandbox, message, advice):
    sandbox.ec2.fault("AssumeRoleWithWebIdentity", sts_refusal(message), times=None)
    error = steps.start(entry()).error
    assert advice in error
    assert "trusts" not in error


def test_the_command_can_use_a_profile_of_aws_login_and_the_action_installs_no_more():
    assert HAS_CRT
    assert "awscrt" not in (ROOT / "provisioner/requirements/action.txt").read_text()


@pytest.mark.usefixtures("default_image")
@pytest.mark.moto
def test_the_free_plan_is_named_after_one_launch_and_by_doctor(steps, sandbox):
    sandbox.ec2.account.is_on_free_plan = True
    error = steps.start({"gpu": "L4"}).error
    assert len(tried(sandbox)) == 1
    assert "upgrade to the Paid plan" in error
    assert "image" not in error
    assert "AWS plan" in steps.run("doctor", []).error


@pytest.mark.parametrize(
    ("names", "machine_type", "code"),
    [
        ({}, "p5.48xlarge", "L-7212CCBC"),
        ({}, "p6-b200.48xlarge", "L-7212CCBC"),
        (OLDER_QUOTA_NAMES, "p5.48xlarge", "L-C4BD4855"),
        (OLDER_QUOTA_NAMES, "p4d.24xlarge", "L-7212CCBC"),
    ],
)
@pytest.mark.moto
def test_a_spot_quota_is_found_by_its_real_name(steps, sandbox, names, machine_type, code):
    account = sandbox.ec2.account
    account.quota_names |= names
    account.quotas |= {code: 0, "L-7212CCBC": 0}
    listed = entry(aws_type=machine_type, aws_spot="only")
    assert f'"{account.quota_names[code]}"' in steps.start(listed).error
    assert f"--quota-code {code}" in steps.run("doctor", [listed]).log


@pytest.mark.parametrize(
    ("name", "part", "spot_part"),
    [
        ("a4-highgpu-8g", *["A4 Nvidia B200 (1 gpu slice)"] * 2),
        ("a3-megagpu-8g", "Nvidia H100 Mega 80GB GPU", "Nvidia H100 80GB Mega GPU"),
        ("a3-megagpu-8g", "Nvidia H100 80GB Mega GPU", "Nvidia H100 Mega 80GB GPU"),
    ],
)
@pytest.mark.parametrize(
    "spot_form", ["Spot Preemptible {} running in Americas", "{} attached to Spot Preemptible VMs"]
)
def test_the_description_decides_a_prices_market(name, part, spot_part, spot_form):
    listed = GcePrices()
    for free in ("A3Plus Instance Core", "A3Plus Instance Ram", "SSD backed Local Storage"):
        listed.add_sku(f"{free} running in Americas", 0)
        listed.add_sku(spot_form.format(free), 0, "Preemptible")
    listed.add_sku(f"{part} running in Americas", 12)
    listed.add_sku(spot_form.format(spot_part), 4, "OnDemand")
    prices, kind = PriceList(listed.skus), machine_types.BUILT_IN[name]
    assert [prices.of(kind, m, "us-central1") for m in (Market.ON_DEMAND, Market.SPOT)] == [96, 32]


@pytest.mark.parametrize("ahead_s", [300, -1200])
@pytest.mark.moto
def test_an_app_signs_by_githubs_clock(steps, sandbox, clock, ahead_s):
    class GitHubsClock:
        def now(self):
            return clock.now() - ahead_s

    app = sandbox.github.app
    sandbox.github.clock = app._clock = GitHubsClock()
    steps.started(entry(), github_app_id=app.id, github_app_key=app.key)
    assert len(sandbox.github.calls("installation")) == 3  # A 401 is first repeated as it was.


@pytest.mark.parametrize("mode", ["start", "stop", "reap", "doctor"])
@pytest.mark.parametrize(("days", "is_told"), [(13, True), (15, False), (0, False)])
@pytest.mark.moto
def test_each_summary_warns_two_weeks_before_the_token_expires(
    steps, sandbox, clock, mode, days, is_told
):
    expires = sandbox.github.token_expires_at = clock.now() + days * DAY_S
    result = steps.run(mode, [entry()], env={"GITHUB_STEP_SUMMARY": str(steps.summary)})
    assert result.status == 0, result.log
    assert ("token expires on" in result.summary) == is_told
    assert (time.strftime("%Y-%m-%d", time.gmtime(expires)) in result.warnings) == is_told


def test_an_apps_token_is_no_reason_to_warn(steps, sandbox, clock):
    sandbox.github.token, sandbox.github.token_expires_at = "ghs_" + "7" * 36, clock.now() + 3600
    assert steps.started(entry()).warnings == ""


@pytest.mark.slow
@pytest.mark.moto
def test_every_command_uses_the_login_of_gh(sandbox, cli, env, tmp_path):
    project = Project(sandbox, tmp_path)
    project.log_in_with_gh()
    env |= project.env | {"GITHUB_REPOSITORY": sandbox.repository}
    listed = ("--runs-on-list", json.dumps(entry()))
    for command in (["doctor"], ["start"], ["stop", "--yes"]):
        result = cli(*command, *listed)
        assert result.exit_code == 0, result.output
        assert sandbox.github.login not in result.output
    assert len(sandbox.github.calls("mint")) == 1
    assert leftovers(sandbox) == []
