"""The files around the code: linted, and in step with it."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from jsonschema import ValidationError

from provisioner import __version__
from provisioner.inputs import keys
from provisioner.inputs.order import read_order
from provisioner.model.lease import Run
from provisioner.runtime.text.fields import Fields, canonical
from provisioner.sandbox.service import Answer
from tests.inputs.test_schema import SCHEMA
from tests.rig import needs, openapi
from tests.rig.needs import ROOT
from tests.rig.project import Project
from tests.rig.steps import entry, leftovers, tried

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
RUNNERS_FILE = ROOT / "examples/runners.yml"
WORKFLOWS = [*ROOT.glob(".github/workflows/*.yml"), *ROOT.glob("examples/*.yml")]
WORKFLOWS.remove(RUNNERS_FILE)


def lint(name, *arguments, text=None):
    command = [needs.program(name), *arguments]
    result = subprocess.run(command, cwd=ROOT, input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_no_symlink_is_tracked():
    """One that dangles fails "Set up job" for everyone who uses the action by its hash."""
    assert [name for name in needs.tracked_files() if (ROOT / name).is_symlink()] == []


def machine_paths_in(text):
    """Returns the paths that can only be those of the computer where the text was written."""
    here = [f"{folder}/" for folder in (ROOT, sys.prefix, Path.home() / ".cache")]
    anywhere = [
        r"/(home|Users)/(?!runner\b|actions-runner\b|data\b)\w+/",
        r"/root/\.\w+",
        r"/tmp/(pytest-of-|tmp\w{8})",
        r"/[\w/.-]+/site-packages/",
    ]
    pattern = "|".join([*map(re.escape, here), *anywhere])
    return [found[0] for found in re.finditer(rf"(?<![\w.}}/-])({pattern})", text)]


def test_no_machine_path_is_tracked():
    assert len(machine_paths_in(f"{ROOT}/README.md and {Path('/home', 'me', 'x')}")) == 2
    texts = {name: (ROOT / name).read_text() for name in needs.tracked_files()}
    assert {name: paths for name, text in texts.items() if (paths := machine_paths_in(text))} == {}


def test_only_a_claims_own_methods_change_it():
    """They hold its lock, and the rollback trusts what they record."""
    assignment = re.compile(r"\.(registered|wanted|unsettled|calling) = ")
    changing = [
        p.name for p in ROOT.glob("provisioner/**/*.py") if assignment.search(p.read_text())
    ]
    assert changing == ["claim.py"]


def test_the_contributing_pages_example_test_passes(steps, sandbox):
    names = {}
    exec(
        re.search(r"```python\n(.*?)```", (ROOT / "docs/contributing/README.md").read_text(), re.S)[
            1
        ],
        names,
    )
    [example] = (value for name, value in names.items() if name.startswith("test_"))
    example(steps, sandbox)
    assert len(sandbox.ec2.instances) == 3


@pytest.mark.usefixtures("default_image")
@pytest.mark.moto
def test_the_manuals_list_falls_back_from_spot_to_on_demand(steps, sandbox):
    page = (ROOT / "docs/workflows.md").read_text()
    block = re.search(r"```yaml\n(runs-on-list.*?)```", page, re.S)[1]
    inputs = yaml.safe_load(block.replace("${{ github.run_id }}", "123"))
    sandbox.ec2.account.quotas["L-3819A6DF"] = 0
    assert steps.started(**inputs).outputs["label"] == "gpu-123"
    assert [market for _, market in tried(sandbox)] == ["spot", "on-demand"]
    assert steps.stop(**inputs).status == 0
    assert leftovers(sandbox) == []


@pytest.mark.moto
def test_the_readmes_runners_file_is_what_init_writes(
    sandbox, default_image, tmp_path, monkeypatch
):
    project, sandbox.ec2.account.stacks.takes_s = Project(sandbox, tmp_path), 0
    monkeypatch.chdir(project.root)
    project.set_up()
    shown = re.search(
        r"```yaml\n# .github/runners.yml\n(.*?)```", (ROOT / "README.md").read_text(), re.S
    )
    assert shown[1] == re.sub("(?m)^#.*\n", "", project.files["runners.yml"])


@pytest.mark.moto
def test_the_tutorials_runners_file_works(steps, sandbox, default_image):
    page = "docs/tutorial.md"
    [text] = re.findall(r"```yaml\n(# .github/runners.yml.*?)```", (ROOT / page).read_text(), re.S)
    SCHEMA.validate(yaml.safe_load(text))
    sandbox.ec2.account.prices["g5.xlarge"] = 1
    sandbox.ec2.sell_out("g6.xlarge")
    steps.started(runs_on_list=text)
    assert [instance.record.instance_type for instance in sandbox.ec2.running] == ["g5.xlarge"]


def test_the_changelog_begins_with_this_version():
    assert re.search("^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.M)[1] == __version__


def test_the_two_action_files_are_equal():
    assert (ROOT / "action.yml").read_bytes() == (ROOT / "provisioner/action.yml").read_bytes()


def test_the_action_declares_what_the_code_reads_and_writes(steps):
    assert set(map(canonical, ACTION["inputs"])) == set(keys.INPUTS)
    written = steps.started(entry(), test_matrix="[]").outputs | steps.stop(entry()).outputs
    assert set(ACTION["outputs"]) == set(written)


def test_the_reference_names_every_input_key_and_output():
    reference = (ROOT / "docs/reference.md").read_text().split("## The command")[0]
    first_cells = " ".join(re.findall(r"^\| ([^|]+) \|", reference, re.M))
    named = set(map(canonical, re.findall(r"`([^`]+)`", first_cells)))
    assert named == {*keys.INPUTS, *keys.DECLARED, *ACTION["outputs"]}


@pytest.mark.slow
def test_shell_scripts_pass_shellcheck():
    scripts = [path for path in ROOT.glob("scripts/*") if path.is_file() and path.suffix != ".py"]
    lint("shellcheck", ".ci/run", *scripts, *ROOT.glob("provisioner/**/*.sh"))
    lint("shellcheck", *ROOT.glob("ami/steps/*.sh"))
    lint("shellcheck", "--shell=bash", "-", text=ACTION["runs"]["steps"][0]["run"])


@pytest.mark.slow
def test_the_packer_template_is_well_formed(monkeypatch):
    monkeypatch.setenv("CHECKPOINT_DISABLE", "1")
    lint("packer", "fmt", "-check", "-diff", "ami")
    lint("packer", "validate", "-syntax-only", "ami")
    template = (ROOT / "ami/runner.pkr.hcl").read_text()
    for variant in ("nvidia", "rocm"):
        named = re.findall(r'\$\{path.root\}/(.+)"', template.replace("${var.variant}", variant))
        assert [(ROOT / "ami" / path).is_file() for path in named] == [True] * 7


def test_every_action_in_a_workflow_is_pinned_by_its_hash():
    used = {name for w in WORKFLOWS for name in re.findall(r" uses: (\S+)", w.read_text())}
    assert {name for name in used if not re.search("@[0-9a-f]{40}$", name)} == {
        "OWNER/REPO@SHA",
        "./provisioner",
        "./.github/workflows/lane.yml",
    }


def test_every_link_in_the_docs_leads_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall("^#+ (.*)", target.read_text().lower(), re.M)
                slugs = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert anchor in slugs, (page.name, path, anchor)


def test_each_message_in_troubleshooting_is_one_that_the_code_has():
    source = "".join(
        p.read_text() for s in ("py", "sh") for p in ROOT.glob(f"provisioner/**/*.{s}")
    )
    source = re.sub(r'"\s*\n\s*f?"', "", source)
    page = (ROOT / "docs/troubleshooting.md").read_text()
    messages = re.findall("`([^`]+)`", " ".join(re.findall(r"^\| ([^|]+) \|", page, re.M)))
    assert len(messages) > 20
    assert [message for message in messages if message not in source] == []


@pytest.mark.slow
def test_the_role_template_passes_cfn_lint():
    lint("cfn-lint", "--include-checks=I", "--template", "iam/github-oidc-role.yml")


@pytest.mark.slow
def test_workflows_pass_actionlint(tmp_path):
    """They are laid out as in a user's repository, so that the call of lane.yml is checked too."""
    folder = tmp_path / ".github/workflows"
    shutil.copytree(ROOT / "examples", folder, ignore=shutil.ignore_patterns(RUNNERS_FILE.name))
    shutil.copytree(ROOT / ".github/workflows", folder, dirs_exist_ok=True)
    for (
        path
    ) in folder.iterdir():  # actionlint checks the inputs only of an action that it can read.
        path.write_text(path.read_text().replace("OWNER/REPO@SHA", "./provisioner"))
    (tmp_path / "provisioner").mkdir()
    shutil.copy(ROOT / "action.yml", tmp_path / "provisioner")
    (tmp_path / ".git").mkdir()
    lint("actionlint", f"-shellcheck={needs.program('shellcheck')}", *folder.iterdir())


@pytest.mark.parametrize(
    "path",
    sorted(path for path in WORKFLOWS if "mode: start" in path.read_text()),
    ids=lambda path: path.name,
)
def test_no_examples_runner_can_be_taken_by_a_job_for_any_self_hosted_one(path):
    workflow = yaml.safe_load(path.read_text())
    # An example without a list has only the gpu input. An expression may come out as nothing.
    listed = re.sub(r"\$\{\{.*?}}", "", workflow.get("env", {}).get("RUNNERS", ""))
    inputs = Fields("Input", {"runs-on-list": listed, "gpu": "" if listed else "L4"})
    order = read_order(inputs, Run(), {"gce": "ci"}, lambda warning: None)
    assert {request.common_labels for request in order.requests} == {False}


@pytest.mark.slow
def test_workflows_and_the_action_pass_zizmor(tmp_path):
    folder = tmp_path / ".github/workflows"
    folder.mkdir(parents=True)
    for path in WORKFLOWS:
        (folder / path.name).write_text(path.read_text().replace("REPO@SHA", f"REPO@{'a' * 40}"))
    actions = ("action.yml", "provisioner/action.yml")
    lint(
        "zizmor",
        "--offline",
        "--config=.github/zizmor.yml",
        "--strict-collection",
        *actions,
        *folder.iterdir(),
    )


def test_the_locks_pin_every_package_by_hash_and_name_no_index():
    for lock in [*ROOT.glob("provisioner/requirements/*"), *ROOT.glob("scripts/requirements/*")]:
        text = lock.read_text()
        pins = re.findall(r"^[a-z].*\n.*", text, re.M)
        assert pins
        assert all("==" in pin and "--hash=sha256:" in pin for pin in pins)
        assert "://" not in text


def test_the_openapi_check_rejects_a_wrong_reply(steps, sandbox):
    steps.started(entry())
    call = sandbox.github.calls("get_runner")[-1]
    openapi.check_call(call)
    call.faulted = True
    call.answer = Answer.json(200, json.loads(call.answer.body) | {"busy": "no"})
    with pytest.raises(ValidationError):
        openapi.check_call(call)
