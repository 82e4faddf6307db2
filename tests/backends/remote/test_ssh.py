"""SSH and plain hosts, against real sshd."""

import json
import re

import pytest
from click.testing import CliRunner

from provisioner.app.cli import main
from tests.rig.steps import BriskClock, entry, leftovers, until

pytestmark = pytest.mark.slow

ONE, LOGIN = {"runs-on": "gpu", "ssh-host": "one"}, {"runs-on": "gpu", "ssh-host": "login"}
ESCAPES = "(env -i setsid sleep 601 &); (trap '' TERM; sleep 602) & touch ~/began; sleep 603"


@pytest.fixture
def clock():
    return BriskClock()


@pytest.mark.parametrize("hop", ["ProxyJump gateway", "ProxyCommand ssh -W %h:%p gateway"])
def test_one_connection_through_a_gateway_with_pasted_keys(steps, site, hop):
    keys = {
        name: site.inputs[name].strip().replace("\n", "\r\n")
        for name in ("ssh-key", "ssh-gateway-key")
    }
    result = steps.started(LOGIN, ssh_config=site.config(hop).replace("\n", "\r\n"), **keys)
    assert site.logins("gateway") == 1
    assert site.logins("one") == 1
    assert len(site.tap.log) > 6
    assert list(site.temp.iterdir()) == []
    assert site.inputs["ssh-key"].splitlines()[3] not in result.log


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"one": ""}, "No ED25519 host key is known"),
        ({"gateway": ""}, "No ED25519 host key is known"),
        ({"one": "two"}, "has changed"),
        ({"gateway": "two"}, "has changed"),
    ],
)
def test_host_keys_are_checked_on_both_hops_whatever_the_config_says(steps, site, keys, said):
    lax = f"StrictHostKeyChecking no\n{site.config()}"
    result = steps.start(LOGIN, ssh_config=lax, ssh_known_hosts=site.known_hosts(**keys))
    assert result.status == 1
    assert said in result.error
    assert "pin it" in result.error
    assert site.logins("one") == 0
    assert list(site.temp.iterdir()) == []


@pytest.mark.parametrize(
    ("inputs", "said"),
    [
        ({"ssh-gateway-key": ""}, "Check the user name, 'ssh-key' and 'ssh-gateway-key'"),
        ({"ssh-key": "ssh-ed25519 AAAA public"}, "'ssh-key' is not a private key"),
        ({"ssh-config": "Nonsense yes"}, "Correct 'ssh-config'"),
    ],
)
def test_bad_material_is_named(steps, site, inputs, said):
    assert said in steps.start(LOGIN, **inputs).error


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"ssh-host": "-oProxyCommand=x"}, "a host as ssh knows it"),
        ({"ssh-dir": "/tmp"}, "'ssh-host' is missing"),
        ({"ssh-host": "a", "ssh-dir": "$(x)"}, "a folder such as"),
        ({"ssh-host": "a", "slurm-host": "b"}, "different back ends"),
        ({"slurm-host": "a", "slurm-options": "--mem 4G script.sh"}, "options of sbatch"),
        ({"slurm-host": "a", "slurm-options": ["-t5"]}, "has -t, which provisioner sets"),
        ({"slurm-host": "a", "slurm-options": "--expo=ALL"}, "has --expo"),
    ],
)
def test_a_bad_entry_is_named(steps, keys, said):
    result = steps.start(keys)
    assert result.status == 2
    assert said in result.error


def test_the_command_uses_the_users_own_configuration_and_leaves_it_alone(site, sandbox, tmp_path):
    own = tmp_path / ".ssh"
    own.mkdir()
    (own / "known_hosts").write_text(site.known_hosts())
    lines = f"IdentityFile {site.top}/key\nUserKnownHostsFile {own}/known_hosts\n"
    (own / "config").write_text(lines + site.config())
    before = {path: path.read_bytes() for path in own.iterdir()}

    def command(*words):
        env = {"HOME": str(tmp_path), "GH_TOKEN": sandbox.github.token, "COLUMNS": "200"}
        env |= site.env
        result = CliRunner().invoke(main, [*words, "--runs-on-list", "ssh-host: one"], env=env)
        assert result.exit_code == 0, result.output
        return result.stdout

    [started] = json.loads(command("start", "--json"))
    assert re.search(rf"{started['id']} +host +own +one .* running", command("list"))
    command("stop", started["id"], "--yes")
    assert site.leftovers() == []
    assert {path: path.read_bytes() for path in own.iterdir()} == before


def test_a_host_serves_one_lease_and_the_pool_is_tried_in_order(steps, site, sandbox):
    pool = ONE | {"ssh-host": "one, two", "count": 2}
    regions = [runner["region"] for runner in json.loads(steps.started(pool).outputs["runners"])]
    assert sorted(regions) == ["one", "two"]
    # Another name and another folder do not make it another host.
    result = steps.start(LOGIN | {"ssh-dir": "elsewhere"}, env={"GITHUB_RUN_ID": "124"})
    assert "busy with another lease" in result.error
    assert len(sandbox.github.calls("mint")) == 2


def test_capacity_wait_queues_until_the_hosts_job_ends(steps, site):
    steps.started(ONE)
    site.tap.fault("reserve:done", lambda call, proceed: site.give_job("rm ~/job") or proceed())
    assert (
        "Round 1" in steps.started(ONE | {"capacity-wait": "24h"}, env={"GITHUB_RUN_ID": "124"}).log
    )
    assert (site.home / "events").read_text() == "job 54321\n"
    assert len(list(site.home.glob(".provisioner/*/runner"))) == 1


def test_teardown_ends_the_whole_tree_and_removes_only_our_folder(steps, site):
    listed = ONE | {"ssh-dir": "~/my scratch"}
    steps.started(listed)
    (site.home / "my scratch/theirs").touch()
    site.give_job(f"mkdir locked; touch locked/x; chmod 0 locked; {ESCAPES}")
    until(lambda: sum("sleep 60" in command for command in site.processes()) == 3)
    assert steps.stop(ONE).status == 0
    assert site.leftovers() == []
    assert [path.name for path in (site.home / "my scratch").iterdir()] == ["theirs"]


def test_the_host_keeps_the_deadline_by_itself(steps, site):
    steps.started(ONE | {"max-lifetime": "3s"})
    site.give_job(ESCAPES)
    until(
        lambda: (site.home / "began").exists() and list(site.home.glob(".provisioner/*/state/over"))
    )
    until(lambda: not site.processes())
    assert "was lost to its deadline" in steps.stop(ONE).warnings


def test_a_reboot_frees_the_host_and_reap_clears_up(steps, site):
    steps.started(ONE)
    site.one.kill()
    until(lambda: not site.processes())
    assert "could not be searched" in steps.stop(ONE).error
    site.serve("one")
    steps.started(ONE, env={"GITHUB_RUN_ID": "124"})
    assert "it is stopped" in steps.reap(ONE).log
    assert len(list(site.home.glob(".provisioner/provisioner-*"))) == 1


def test_a_host_that_is_down_gives_way_to_the_cloud(steps, site, sandbox):
    site.gateway.kill()
    listed = LOGIN | {"fallback": entry(runs_on=None)}
    assert "cannot be reached by SSH" in steps.started(listed).log
    result = steps.stop(listed)
    assert result.status == 1
    assert "in login" in result.error
    assert leftovers(sandbox) == []


def test_doctor_runs_the_gate_and_checks_the_folder(steps, site):
    result = steps.run(
        "doctor", [ONE | {"gpu": "NO9", "ssh-dir": "/proc/x"}], gh_personal_access_token=""
    )
    assert re.search("failed +one: folder: /proc cannot be written", result.log)
    assert re.search("failed +one: GPUs: wanted 1 x NO9, found", result.log)
    assert re.search("not checked +GitHub token", result.log)


def test_two_hosts_with_no_labels_both_end_though_stop_gets_one_label(steps, site):
    entries = {"ssh-host": "one"}, {"ssh-host": "two"}
    label = steps.started(*entries).outputs["label"]
    assert steps.stop(*entries, label=label).status == 0
    assert site.leftovers() == []


def test_the_id_of_a_claim_on_a_host_is_enough_to_stop_it(steps, site, sandbox):
    [started] = json.loads(steps.started(ONE).outputs["runners"])
    assert steps.stop(ec2_instance_id=started["id"]).status == 0
    assert site.leftovers() == sandbox.ec2.log == []
