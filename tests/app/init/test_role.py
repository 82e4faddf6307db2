"""The role that init makes: whom it trusts, and what becomes of a stack that is there already."""

import json

import boto3
import pytest
import yaml

from provisioner.backends.ec2.replies import SET_UP_SHAPES, SHAPES
from provisioner.sandbox.service import Answer, reply
from provisioner.sandbox.stacks import Stack
from tests.rig import iam
from tests.rig.project import G_ON_DEMAND
from tests.rig.steps import entry, leftovers

pytestmark = [pytest.mark.slow, pytest.mark.moto]

OURS = "environment:provisioner"
NAME = ("us-east-1", "provisioner-acme-kernels")


def with_the_role(steps, sandbox, mode="start"):
    role = sandbox.github.settings.variables["PROVISIONER_ROLE"]
    return steps.run(mode, [entry()], aws_role=role, aws_access_key="", aws_secret_key="")


@pytest.mark.parametrize("prefix", ["repo:acme/kernels", "repo:acme@12/kernels@34"])
def test_the_default_branch_can_start_and_stop_and_a_pull_request_cannot(
    project, steps, sandbox, prefix
):
    sandbox.github.settings.subject_prefix = prefix
    sandbox.github.settings.job_context = OURS
    project.set_up()
    role = iam.deployed_role(yaml.safe_load(project.stack.template), **project.stack.parameters)
    iam.enforce(role["Policies"][0]["PolicyDocument"], sandbox)
    assert [with_the_role(steps, sandbox, mode).status for mode in ("start", "stop")] == [0, 0]
    assert (len(sandbox.ec2.instances), leftovers(sandbox)) == (1, [])
    assert "EndOnlyThisRepositorysMachines" in json.dumps(role)
    sandbox.github.settings.job_context = "pull_request"
    assert "Not authorized" in with_the_role(steps, sandbox).error


@pytest.mark.parametrize(
    ("form", "subject"),
    [
        ({"use_default": True}, f"repo:acme/kernels:{OURS}"),
        ({"use_default": True, "use_immutable_subject": True}, f"repo:acme@1/kernels@1:{OURS}"),
        ({"use_default": False}, f"repo:acme/kernels:repository_owner_id:1:{OURS}"),
        (
            {"use_default": False, "include_claim_keys": ["repo", "context", "repository_id"]},
            f"repo:acme/kernels:{OURS}:repository_id:1",
        ),
    ],
)
def test_the_subject_follows_the_repositorys_or_the_owners_form(project, sandbox, form, subject):
    sandbox.github.settings.owners_claims = ["repo", "repository_owner_id", "context"]
    sandbox.github.fault("subject", reply(Answer.json(200, form)), times=None)
    project.set_up()
    assert project.stack.parameters["Subjects"] == subject


def test_a_subject_that_cannot_be_worked_out_must_be_given(project, sandbox):
    claims = ["repo", "job_workflow_ref"]
    sandbox.github.settings.subject_form = {"use_default": False, "include_claim_keys": claims}
    assert "Give each whole subject with --trust" in project.init("--yes").stderr
    project.set_up("--trust", whole := "repo:acme/kernels:job_workflow_ref:acme/kernels/*")
    assert project.stack.parameters["Subjects"] == whole


def test_trust_adds_a_subject_and_keeps_what_the_owner_changed(project, steps, sandbox):
    project.set_up("--trust", "environment:gpu")
    project.stack.parameters["Regions"] = "us-east-1"
    project.stack.template += "# The owner's own change.\n"
    project.set_up("--trust", "pull_request")
    trusted = [s.split(":", 2)[2] for s in project.stack.parameters["Subjects"].split(",")]
    assert trusted == [OURS, "environment:gpu", "ref:refs/heads/main", "pull_request"]
    assert project.stack.parameters["Regions"] == "us-east-1"
    assert project.stack.template.endswith("own change.\n")
    sandbox.github.settings.job_context = "pull_request"
    assert with_the_role(steps, sandbox).status == 0


@pytest.mark.parametrize("form", ["yaml", "json"])
def test_an_older_stack_gains_the_newer_parts_and_keeps_what_the_owner_changed(
    project, sandbox, form
):
    project.set_up()
    new = yaml.safe_load(project.stack.template)
    old = new | {
        part: {
            name: value
            for name, value in new[part].items()
            if not name.startswith(("Store", "Backstop"))
        }
        for part in ("Resources", "Outputs")
    }
    own = "  Topic:\n    Type: AWS::SNS::Topic\n    Properties:\n      TopicName: !Ref Repository\n"
    as_yaml = yaml.safe_dump(old).replace("\nResources:\n", f"\nResources:\n{own}")
    project.stack.template = as_yaml if form == "yaml" else json.dumps(old)
    project.stack.parameters["Regions"] = "us-east-1"
    store = sandbox.github.settings.variables.pop("PROVISIONER_STORE")

    assert "it holds a private bucket" in project.set_up().output
    assert sandbox.github.settings.variables["PROVISIONER_STORE"] == store
    assert project.stack.parameters["Regions"] == "us-east-1"
    assert ("TopicName: !Ref" in project.stack.template) == (form == "yaml")
    merged = yaml.safe_load(project.stack.template.replace("!Ref", ""))
    merged["Resources"].pop("Topic", None)
    assert (merged, project.stack.template[0]) == (new, "A" if form == "yaml" else '"')


def test_init_says_who_else_controls_the_store(project):
    assert "Whoever the role trusts" not in project.set_up().output
    said = " ".join(project.set_up("--trust", "pull_request").output.split())
    assert "Beside the default branch, that is repo:acme@1/kernels@1:pull_request." in said


@pytest.mark.parametrize(("audience", "is_left"), [("sts.amazonaws.com", False), ("other", True)])
def test_an_accounts_own_provider_is_used(project, sandbox, audience, is_left):
    sandbox.ec2.account.stacks.audiences = [audience]
    assert ("add-client-id-to-open-id-connect-provider" in project.set_up().stdout) is is_left
    assert project.stack.parameters["CreateProvider"] == "false"


def test_deleting_the_stack_leaves_the_provider_that_other_repositories_use(project, sandbox):
    project.set_up()
    assert project.stack.parameters["CreateProvider"] == "true"
    stacks = boto3.Session("a", "b", region_name=NAME[0]).client(
        "cloudformation", endpoint_url=sandbox.ec2.url
    )
    stacks.delete_stack(StackName=NAME[1])
    assert sandbox.ec2.account.stacks.audiences == ["sts.amazonaws.com"]
    sandbox.github.settings.variables.clear()
    project.set_up()
    assert project.stack.parameters["CreateProvider"] == "false"


def test_whether_there_is_a_provider_is_never_guessed(project, sandbox):
    body = b"<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>"
    sandbox.ec2.fault("GetOpenIDConnectProvider", reply(Answer(403, body)))
    assert "Allow iam:GetOpenIDConnectProvider" in project.init("--yes").stderr
    assert project.changes == []


def test_a_stack_that_failed_says_why_and_is_made_anew_by_the_next_run(project, sandbox):
    stacks = sandbox.ec2.account.stacks
    sandbox.ec2.account.quotas[G_ON_DEMAND] = 0
    stacks.role_fault = "You may not call iam:CreateRole"
    said = project.init("--yes").stderr
    assert "as ROLLBACK_COMPLETE. Role failed: You may not call iam:CreateRole." in said
    assert (sandbox.github.settings.variables, project.files) == ({}, {})
    stacks.role_fault = ""
    project.set_up()
    assert project.changes[:3] == ["CreateStack", "DeleteStack", "CreateStack"]
    stacks.role_fault = "You may not call iam:UpdateAssumeRolePolicy"
    assert "iam:UpdateAssumeRolePolicy" in project.init("--yes", "--trust", "pull_request").stderr

    # A call that is in neither table would have no time limit, and take any reply.
    def plain(names):
        return {name.replace("_", "").lower() for name in names}

    made = plain(call.operation for call in sandbox.ec2.log)
    usual, own = (plain(n for names in t.values() for n in names) for t in (SHAPES, SET_UP_SHAPES))
    assert made - usual == own - {
        "gettemplate",
        "getinstanceprofile",
        "getsecretvalue",
        "putsecretvalue",
    }  # Other tests need these.


@pytest.mark.parametrize(
    ("parameters", "status", "said"),
    [
        ({"Bucket": "b"}, "ROLLBACK_COMPLETE", "was not made from provisioner's template"),
        ({"Repository": "acme-kernels/x"}, "ROLLBACK_COMPLETE", "is for acme-kernels/x"),
        ({}, "DELETE_FAILED", "is DELETE_FAILED"),
        ({}, "REVIEW_IN_PROGRESS", "is REVIEW_IN_PROGRESS"),
    ],
)
def test_a_stack_that_is_not_ours_to_change_is_left(project, sandbox, parameters, status, said):
    ours = {} if "Bucket" in parameters else {"Subjects": "", "CreateProvider": "true"}
    stack = Stack(template="", parameters=ours | parameters, status=status)
    sandbox.ec2.account.stacks.stacks[NAME] = stack
    assert f"which {said}. Give another --stack-name." in project.init("--yes").stderr
    assert project.changes == []


def test_a_role_that_the_user_set_up_is_kept(project, sandbox):
    sandbox.github.settings.variables["PROVISIONER_ROLE"] = "arn:aws:iam::1:role/mine"
    assert f"repo:acme@1/kernels@1:{OURS}" in project.set_up().output
    assert project.changes == ["put_environment", "add_branch_rule"]


def test_a_stack_that_never_settles_ends_the_wait(project, sandbox):
    sandbox.ec2.account.stacks.takes_s = 3600
    assert "still busy with the stack" in project.init("--yes").stderr


def test_init_lets_the_role_pass_the_profile_that_an_entry_has_gained(project, sandbox):
    def set_up_with(*profiles):
        entries = [
            entry(runs_on=name, aws_instance_profile=name, share=True, cache=True)
            for name in profiles
        ]
        project.write("runners.yml", json.dumps(entries))
        return " ".join(project.set_up("--style", "dispatcher").output.split())

    project.set_up("--style", "dispatcher")
    assert "Make the instance profile ci, with a role in it" in set_up_with("ci")
    sandbox.ec2.account.stacks.profiles = {"ci": "team/ci-role", "other": "other-role"}
    assert "machines may have the role team/ci-role" in set_up_with("ci")
    role = iam.deployed_role(yaml.safe_load(project.stack.template), **project.stack.parameters)
    assert ":role/team/ci-role" in json.dumps(role)
    assert "Allow iam:PassRole on that one too" in set_up_with("other", "ci")
    assert (project.stack.parameters["RunnerRoleName"], project.changes.count("UpdateStack")) == (
        "team/ci-role",
        1,
    )
