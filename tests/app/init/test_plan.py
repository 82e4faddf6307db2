"""Init with no terminal: what it does, what it leaves alone, and what it says after a failure."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from provisioner.app.init import action_ref
from provisioner.sandbox import ec2, github, shapes
from provisioner.sandbox.service import Answer, lose_reply, reply
from tests.inputs.test_schema import SCHEMA
from tests.rig.project import ACTION, G_ON_DEMAND, G_SPOT
from tests.rig.steps import WEST, entry

pytestmark = [pytest.mark.slow, pytest.mark.moto]

FILES = {"runners.yml", "gpu-tests.yml", "gpu-reaper.yml"}


def states(result):
    return {step["step"].split(".")[0]: step["state"] for step in json.loads(result.stdout)}


def repository_with(sandbox, **fields):
    shown = shapes.repository(sandbox.github.url, "acme/kernels", False) | fields
    sandbox.github.fault("repository", reply(Answer.json(200, shown)), times=None)


def test_it_makes_the_role_the_variable_and_the_files(project, sandbox):
    sandbox.ec2.account.prices["g6.xlarge"] = 0.8
    shown = project.set_up().output
    assert project.stack.status == "CREATE_COMPLETE"
    assert sandbox.github.settings.variables == {
        "PROVISIONER_ROLE": sandbox.ec2.account.role,
        "PROVISIONER_STORE": sandbox.s3.add_bucket(),
        "PROVISIONER_BUDGET": "100",
    }
    assert project.files.keys() == FILES
    assert project.parsed("runners.yml")[0]["gpu"] == "L4"
    assert f"uses: {ACTION}\n" in project.files["gpu-reaper.yml"]
    assert "g6.xlarge on-demand in us-east-1, at $0.80 an hour" in shown
    assert "Commit .github/" in shown
    assert sandbox.ec2.instances == []


@pytest.mark.parametrize(("style", "more"), [("start-stop", False), ("dispatcher", True)])
def test_without_gh_it_prints_the_pages_and_the_exact_permissions(project, style, more):
    left = project.set_up("--style", style).stdout
    assert "tokens/new?name=provisioner-kernels&target_name=acme&expires_in=365" in left
    assert "Administration: Read and write" in left
    assert ("Actions: Read and write" in left) is more
    assert "/acme/kernels/settings/environments" in left
    SCHEMA.validate(project.parsed("runners.yml"))


def test_the_stop_job_ends_the_machine_even_if_the_runners_file_cannot_be_read(
    project, steps, sandbox, monkeypatch, tmp_path
):
    project.set_up()
    steps.started(entry(runs_on="gpu-123-1", **WEST))
    monkeypatch.chdir(tmp_path)
    sandbox.github.fault("*", github.refuse(503, "Unavailable"), times=None)
    [step] = project.parsed("gpu-tests.yml")["jobs"]["stop"]["steps"]
    steps.stop(runs_on_list=step["with"]["runs-on-list"], label="gpu-123-1")
    assert sandbox.ec2.running == []


def test_a_dry_run_shows_the_plan_and_changes_nothing(project, sandbox):
    sandbox.ec2.account.quotas[G_ON_DEMAND] = 0
    shown = project.init("--dry-run").stdout
    for line in (
        "Create the stack provisioner-acme-kernels",
        "Write .github/runners.yml",
        "Ask AWS",
    ):
        assert line in shown
    assert (project.changes, project.files) == ([], {})


@pytest.mark.parametrize("style", ["start-stop", "dispatcher"])
def test_a_second_run_needs_no_flag_and_changes_nothing(project, sandbox, monkeypatch, style):
    monkeypatch.setattr(action_ref, "installed_ref", lambda: None)
    sandbox.ec2.account.quotas[G_ON_DEMAND] = 0
    sandbox.ec2.account.parameters |= {
        ("us-west-2", name): "ami-0000000000000west" for _, name in sandbox.ec2.account.parameters
    }
    project.set_up("--style", style, "--gpu", "A10G", "--region", "us-west-2")
    before = project.changes, project.files
    shown = project.set_up(action=None).stdout
    assert shown.startswith("Init has nothing to do.")
    assert "Wait for AWS" in shown
    assert (project.changes, project.files) == before


def test_yes_replaces_no_file_and_a_kept_list_gives_the_label(project):
    mine = {"runners.yml": "- {runs-on: 'a: b', gpu: T4}\n", "workflows/gpu-reaper.yml": "mine"}
    for name, text in mine.items():
        project.write(name, text)
    assert "is kept" in project.set_up("--style", "dispatcher", "--gpu", "T4").output
    assert [project.files[name.split("/")[-1]] for name in mine] == list(mine.values())
    label = project.parsed("gpu-tests.yml")["jobs"]["test"]["runs-on"]
    assert label == "a: b-${{ github.run_id }}"


def test_a_file_with_windows_line_endings_counts_as_the_same(project):
    project.set_up()
    project.write("workflows/gpu-tests.yml", project.files["gpu-tests.yml"].replace("\n", "\r\n"))
    assert "differs" not in project.set_up().output


@pytest.mark.parametrize(
    ("typed", "gpu", "label"),
    [
        (" nvidia l4 ", "L4", "l4"),
        ("A10G: 4", "A10G:4", "a10g-4"),
        ("L4, a10g", ["L4", "A10G"], "l4-a10g"),
        ("[L4, A10G]", ["L4", "A10G"], "l4-a10g"),
    ],
)
def test_a_gpu_as_people_type_it_is_written_cleanly(project, typed, gpu, label):
    project.set_up("--gpu", typed, "--style", "Dispatcher")
    [written] = project.parsed("runners.yml")
    assert (written["gpu"], written["runs-on"]) == (gpu, label)


@pytest.mark.parametrize(("branch", "written"), [("1.10", "1.10"), ("c++", r"c\+\+"), ("on", "on")])
def test_the_default_branch_stays_text(project, sandbox, branch, written):
    repository_with(sandbox, default_branch=branch)
    project.set_up()
    # YAML 1.1 reads the key "on" as true.
    assert project.parsed("gpu-tests.yml")[True]["push"]["branches"] == [written]
    assert sandbox.github.settings.environments["provisioner"].rules[0]["name"] == branch


@pytest.mark.parametrize(
    ("flags", "present", "said"),
    [
        ("--gpu L4:x", None, "--gpu is 'L4:x'"),
        ("--gpu none", None, "--gpu is 'none'"),
        ("--gpu Z9000", None, "Z9000"),
        ("--style fast", None, "Give start-stop or dispatcher"),
        ("--region all", None, "--region is 'all'"),
        ("--action acme/provisioner@v1", None, "A tag could be moved"),
        ("--stack-name a_b", None, "--stack-name is 'a_b'"),
        ("--trust main", None, "ref:refs/heads/BRANCH"),
        ("--trust repo:*/*:*", None, "--trust is"),
        ("", "- {gpu: L4, count: x}", ".github/runners.yml has a mistake. Entry 1: 'count'"),
        ("", "[{", ".github/runners.yml has a mistake. It cannot be read"),
        ("", "[{gpu: L4}, {gpu: H100}]", "would launch every one of its entries"),
        ("--style dispatcher", "gpu: L4", "needs a 'runs-on'"),
    ],
)
def test_bad_input_changes_nothing(project, flags, present, said):
    if present:
        project.write("runners.yml", present)
    before = project.files
    result = project.init("--yes", *flags.split())
    assert said in result.stderr
    assert (result.exit_code, project.changes, project.files) == (2, [], before)


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"GH_TOKEN": None}, "Run 'gh auth login', or set GH_TOKEN"),
        ({"GH_TOKEN": "revoked-token"}, "GitHub would not show acme/kernels (401"),
        ({"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}, "Log in to AWS"),
        ({"GITHUB_API_URL": "http://127.0.0.1:9/api/v3"}, "trusts only github.com"),
    ],
)
def test_a_missing_login_is_named_before_any_change(project, variables, said):
    project.env |= variables
    assert said in project.init("--yes").stderr
    assert (project.changes, project.files) == ([], {})


def test_it_needs_a_clone_and_a_terminal_or_yes(project, monkeypatch):
    assert "Add --yes, or --dry-run" in project.init().stderr
    (project.root / "src").mkdir()
    monkeypatch.chdir(project.root / "src")
    project.set_up()
    assert project.files.keys() == FILES
    shutil.rmtree(project.root / ".git")
    assert "is not in one" in project.init("--yes").stderr


def test_it_warns_of_an_action_that_github_lacks_and_of_a_login_that_is_no_admin(project, sandbox):
    repository_with(sandbox, permissions={"admin": False, "push": False, "pull": True})
    warned = project.init("--dry-run", action=f"acme/provisioner@{'b' * 40}").stderr
    assert "GitHub shows no action at acme/provisioner@bbb" in warned
    assert "If you mean your fork" in warned


def test_after_a_failure_it_says_what_is_left_and_a_second_run_does_that(project, sandbox):
    sandbox.github.fault("create_variable", github.refuse(403, "Resource not accessible"))
    result = project.init("--yes", "--json")
    assert result.exit_code == 1
    assert "Variables (write) permission. Run init again" in result.stderr
    found = states(result)
    assert found["Create the stack provisioner-acme-kernels in us-east-1"] == "done"
    assert found["Store the role as the variable PROVISIONER_ROLE"] == "to do"
    project.set_up()
    assert project.changes.count("CreateStack") == 1
    assert (project.files.keys(), len(sandbox.github.settings.variables)) == (FILES, 3)


def test_a_stack_whose_answer_was_lost_is_waited_for_by_the_next_run(project, sandbox):
    sandbox.ec2.fault("CreateStack", lose_reply)
    assert "  to do" in project.init("--yes").stdout
    assert project.stack.status == "CREATE_IN_PROGRESS"
    project.set_up()
    assert project.changes.count("CreateStack") == 1
    assert sandbox.github.settings.variables["PROVISIONER_ROLE"] == sandbox.ec2.account.role


def test_a_file_that_appears_meanwhile_is_kept(project, sandbox):
    sandbox.ec2.fault(
        "CreateStack", lambda _, proceed: project.write("runners.yml", "new") or proceed()
    )
    assert "has changed since the plan was made" in project.init("--yes").stderr
    assert project.files == {"runners.yml": "new"}


def test_a_folder_in_a_files_place_is_found_before_any_change(project):
    project.write("workflows/gpu-tests.yml/inside", "")
    assert "gpu-tests.yml cannot be read: Is a directory" in project.init("--yes").stderr
    assert project.changes == []


@pytest.mark.parametrize(
    ("flags", "asked"),
    [
        ("--gpu L4", {G_ON_DEMAND: 8}),
        ("--gpu L4:4 --style dispatcher", {G_ON_DEMAND: 48, G_SPOT: 48}),
        ("--gpu H100:8", {"L-417A185B": 192}),
    ],
)
def test_it_requests_each_quota_that_is_too_small(project, sandbox, flags, asked):
    sandbox.ec2.account.quotas.default_factory = int
    assert project.set_up(*flags.split()).stdout.count("Wait for AWS") == len(asked)
    requests = [request for _, request in sandbox.ec2.account.quota_requests]
    assert {request["QuotaCode"]: request["DesiredValue"] for request in requests} == asked


def test_a_quota_that_is_enough_or_unreadable_gets_no_request(project, sandbox):
    sandbox.ec2.account.quotas[G_ON_DEMAND] = 4
    assert '4 vCPUs of "Running On-Demand G and VT instances"' in project.set_up().output
    sandbox.ec2.fault("GetServiceQuota", ec2.refuse("AccessDenied", status=403), times=None)
    assert "could not be read" in project.set_up().stdout
    assert sandbox.ec2.account.quota_requests == []


def test_a_request_whose_answer_is_lost_is_made_once(project, sandbox):
    sandbox.ec2.account.quotas[G_ON_DEMAND] = 0
    sandbox.ec2.fault("RequestServiceQuotaIncrease", lose_reply)
    project.set_up()
    assert len(sandbox.ec2.account.quota_requests) == 1


def test_a_list_for_other_back_ends_needs_no_quota(project):
    project.write("runners.yml", yaml.safe_dump([{"runs-on": "rocm", "ssh-host": "gpu-1"}]))
    assert "vCPUs" not in project.set_up("--style", "dispatcher").output


def test_a_gpu_that_comes_only_by_eight_is_written_with_its_type_and_shown_with_its_price(
    project, sandbox, steps
):
    sandbox.ec2.account.prices["p4d.24xlarge"] = 21.96
    assert "at $21.96 an hour. It has 8 x A100." in project.set_up("--gpu", "A100").output
    assert project.parsed("runners.yml")[0]["aws-type"][0] == "p4d.24xlarge"
    SCHEMA.validate(project.parsed("runners.yml"))
    steps.started(runs_on_list=str(project.root / ".github/runners.yml"))


@pytest.mark.parametrize(
    ("text", "flags", "said"),
    [
        ("- {runs-on: big, gpu: 'H100:8'}", ["--gpu", "MI300X"], "no machine type with the GPU"),
        ("- {runs-on: big, gpu: 'H100:8'}", ["--gpu", "L4"], "Add an entry with 'gpu: L4'"),
        ("- runs-on: l4-${{ secrets.X }}\n  gpu: L4", [], "holds an expression"),
        ("- {runs-on: l4, gpu: L4}\n- {runs-on: cpu8, min-cpus: 8}", [], "no machine is started"),
    ],
)
def test_it_plans_nothing_that_was_not_asked_for_or_that_serve_would_refuse(
    project, text, flags, said
):
    project.write("runners.yml", text)
    result = project.init("--yes", "--style", "dispatcher", *flags)
    assert (result.exit_code, project.changes) == (2, [])
    assert said in result.output


def test_the_first_job_asks_for_the_entry_that_has_the_gpu(project):
    entries = "- {runs-on: l4, gpu: L4}\n- {runs-on: rocm, gpu: MI300X, ssh-host: rocm-1}"
    project.write("runners.yml", entries)
    project.set_up("--style", "dispatcher", "--gpu", "MI300X")
    assert project.parsed("gpu-tests.yml")["jobs"]["test"]["runs-on"].startswith("rocm-")


def test_two_quota_requests_go_to_on_demand_and_the_rest_wait(project, sandbox):
    account = sandbox.ec2.account
    account.quotas |= dict.fromkeys(account.quota_names, 0)
    throttle = reply(Answer.json(400, {"__type": "TooManyRequestsException"}))
    sandbox.ec2.fault("RequestServiceQuotaIncrease", throttle, times=3)
    for _ in range(2):
        shown = project.set_up("--style", "dispatcher", "--gpu", "L4,H100:8").output
        assert "run init again to raise" in shown
    asked = [account.quota_names[request["QuotaCode"]] for _, request in account.quota_requests]
    assert asked == ["Running On-Demand G and VT instances", "Running On-Demand P instances"]


def test_a_request_that_finds_no_room_after_all_is_left_for_the_user(project, sandbox):
    sandbox.ec2.account.quotas[G_ON_DEMAND] = 0
    full = reply(Answer.json(400, {"__type": "QuotaExceededException"}))
    sandbox.ec2.fault("RequestServiceQuotaIncrease", full)
    assert "run init again to raise" in project.set_up().stdout


def test_the_free_plan_is_named_beforehand(project, sandbox):
    sandbox.ec2.account.is_on_free_plan = True
    assert "upgrade to the Paid plan" in project.init("--dry-run").stdout


@pytest.mark.parametrize(("is_private", "cron"), [(False, "7-57/10 * * * *"), (True, "37 * * * *")])
def test_where_minutes_are_free_the_dispatcher_is_woken_every_ten(
    project, sandbox, is_private, cron
):
    sandbox.github.private = is_private
    project.set_up("--style", "dispatcher")
    assert f'cron: "{cron}"' in Path(".github/workflows/gpu-reaper.yml").read_text()


def test_a_huge_runners_file_is_refused(project):
    Path(".github").mkdir(exist_ok=True)
    with Path(".github/runners.yml").open("wb") as file:
        file.truncate(2_000_000)
    result = project.init("--yes")
    assert (result.exit_code, "runners.yml is over 1 MB" in result.output) == (2, True)


def test_init_suggests_a_budget_and_shows_the_most_without_one(project, sandbox):
    sandbox.ec2.account.prices["g5.xlarge"] = 55
    project.write("runners.yml", json.dumps([entry(max_machines=2)]))
    said = " ".join(project.set_up("--style", "dispatcher").output.split())
    assert "the runners file could spend $79,200 a month on EC2" in said
    variables = sandbox.github.settings.variables
    assert variables["PROVISIONER_BUDGET"] == "3000"
    assert "monthly-budget: ${{ vars.PROVISIONER_BUDGET }}" in project.files["gpu-dispatcher.yml"]
    for flags, stored in (
        (["--monthly-budget", "$750.5"], "750.50"),
        ([], "750.50"),
        (["--monthly-budget", "none"], "none"),
    ):
        project.set_up(*flags)
        assert variables["PROVISIONER_BUDGET"] == stored


def test_a_kept_workflow_that_lacks_the_budget_is_named(project):
    project.set_up()
    older = re.sub(".*monthly-budget.*\n", "", project.files["gpu-tests.yml"])
    project.write("workflows/gpu-tests.yml", older)
    assert "monthly-budget: ${{ vars.PROVISIONER_BUDGET }}" in project.set_up().stdout
