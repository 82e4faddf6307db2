"""What a person reads: it names what they can type, fits their screen, and is said once."""

import ast
import json
import re

import pytest

from provisioner.inputs import keys
from provisioner.runtime.tables import fit_table
from provisioner.sandbox import ec2
from tests.rig.needs import ROOT
from tests.rig.steps import entry, google

LIST = json.dumps([entry()])
# An entry has keys of the other inputs' names, so those names suit the command too.
ONLY_INPUTS = set(keys.INPUTS).difference(keys.DECLARED)
ACTIONS_WORDS = re.compile(
    "|".join([*(f"'{name}'" for name in ONLY_INPUTS), "Input '", "job's permissions", "stop step"])
)
# The command cannot reach these, since it lacks their inputs.
ONLY_FOR_THE_ACTION = (
    *("inputs/machulav.py", "inputs/order.py", "inputs/shards.py", "inputs/status.py"),
    *("backends/ec2/role.py", "github/oidc.py", "_read_role", "CREDENTIALS_REMEDY"),
    "'packages'",
)


def test_no_message_that_the_command_can_print_has_only_the_actions_words():
    def texts(node, source):
        named = getattr(node, "name", "") or ast.unparse(getattr(node, "targets", [])).strip()
        if named in ONLY_FOR_THE_ACTION or getattr(node, "arg", "") == "action":
            return
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from (f"{source}: {word}" for word in ACTIONS_WORDS.findall(node.value))
        for child in () if is_docstring else ast.iter_child_nodes(node):
            yield from texts(child, source)

    assert list(texts(ast.parse("fail(\"Set 'ssh-key'.\")"), "x")) == ["x: 'ssh-key'"]
    package = ROOT / "provisioner"
    found = [
        text
        for path in package.rglob("*.py")
        for text in texts(ast.parse(path.read_text()), path.relative_to(package))
        if not any(part in ONLY_FOR_THE_ACTION for part in text.split(": "))
    ]
    assert found == []


@pytest.mark.parametrize(
    ("arguments", "variables", "said"),
    [
        ("start --gpu L4:x", {}, "error: --gpu is 'L4:x'."),
        ("start --gpu L4 --region mars", {}, "error: --region is 'mars'."),
        ("start --gpu L4", {"GH_TOKEN": ""}, "error: GH_TOKEN is not set,"),
        ("start --gpu L4", {"GH_TOKEN": "a b"}, "error: GH_TOKEN holds a space"),
        ("start --gpu L4 --github-app-id 1", {}, "error: --github-app-key is empty"),
        ("start --runs-on-list [1]", {}, "error: Entry 1 is '1'"),
        ("start --runs-on-list [{", {}, "error: --file (or --runs-on-list) cannot be read"),
        ("stop --yes gpu", {}, "error: INSTANCE_ID is 'gpu'"),
        ("offers --min-cpus many --gpu L4", {}, "error: --min-cpus is 'many'"),
        ("run --runs-on-list {ssh-host:\ta} --collect x -c true", {}, "Set --evidence-dir."),
        ("doctor", {"GH_TOKEN": "revoked-token"}, "put it in GH_TOKEN"),
        ("list", {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}, "give --profile"),
    ],
)
@pytest.mark.moto
def test_the_command_names_its_flags_and_variables(cli, env, arguments, variables, said):
    env.update(variables)
    output = cli(*arguments.split(" ")).output
    assert said in output
    assert ACTIONS_WORDS.findall(output) == []


@pytest.mark.moto
def test_a_launch_with_an_expired_login_names_the_commands_remedy(cli, sandbox):
    sandbox.ec2.fault("RunInstances", ec2.refuse("ExpiredToken"), times=None)
    assert "Next: Log in to AWS: give --profile" in cli("start", "--runs-on-list", LIST).stderr


@pytest.mark.parametrize("command", ["list", "reap", "stop --all --yes"])
@pytest.mark.moto
def test_one_fault_in_several_regions_is_told_once(cli, sandbox, command):
    sandbox.ec2.fault("*", ec2.refuse("ExpiredToken", "It has expired."), times=None)
    result = cli(*command.split(), "--region", "us-east-1,us-west-2")
    assert result.exit_code == 1
    assert "us-east-1, us-west-2" in result.stderr
    assert result.output.count("It has expired.") == 1


def test_start_says_once_that_a_runner_is_online(cli):
    result = cli("start", "--runs-on-list", LIST)
    assert re.fullmatch(r"gpu is online on i-\w+ \(.*\), \d+s after launch.\n", result.stdout)
    assert "online" not in result.stderr


def test_list_fits_80_columns_and_breaks_no_word(cli, env, steps, sandbox):
    env["COLUMNS"] = "80"
    label = "linux-amd64-gpu-h100-latest-2-9000000001-1"
    entries = [entry(runs_on=label, aws_type="g5.24xlarge"), google()]
    steps.started(*entries, env={"GITHUB_RUN_ID": "9000000001"})
    shown = cli("list", "--all-repositories", "--runs-on-list", json.dumps(entries)).stdout
    assert max(map(len, shown.splitlines())) <= 80
    whole = [label, "9000000001/1", "g5.24xlarge", "g2-standard-4", "acme/kernels", "on-demand"]
    whole += [sandbox.ec2.running[0].id, sandbox.gce.vms[0].id, "us-east-1", "acme-ci"]
    assert set(whole) <= set(shown.split())


def test_a_column_that_does_not_fit_goes_under_its_row():
    rows = [("ID", "LABEL", "AGE"), ("i-1", "a-long-label", "5m")]
    assert fit_table(rows, 22, ["LABEL", "AGE"]) == "ID   LABEL         AGE\ni-1  a-long-label  5m"
    assert fit_table(rows, 21, ["LABEL", "AGE"]) == "ID   AGE\ni-1  5m\n  label: a-long-label"
