"""The kubeconfig, the Role, and the mistakes that are found before anything is made."""

import base64
import json
import os
import re
from pathlib import Path

import pytest

from provisioner.backends.kubernetes.checks import FOR_KUEUE, GRANTS
from tests.rig.control_plane import TOKENS
from tests.rig.pods import ROLE
from tests.rig.steps import Hang, entry, until

pytestmark = pytest.mark.slow

GRANTED = {
    (verb, *rule["apiGroups"], *rule["resources"])
    for rule in ROLE["rules"]
    for verb in rule["verbs"]
}


def test_the_role_allows_every_call_and_each_grant_is_used(steps, pods, tmp_path, monkeypatch):
    pods.add_node()
    listed, brief = pods.entry | {"gpu": "H100"}, {"k8s-queue-wait": "15s"}
    assert steps.run("doctor", [listed | {"k8s-queue": "ci"}]).status == 0
    steps.started(listed, evidence_dir=str(tmp_path / "evidence"))
    pods.plane.call("DELETE", pods.path("jobs", *pods.names("jobs")))
    steps.stop(listed)
    assert "Kueue's queue" in steps.start(listed | brief | {"k8s-queue": "ci"}).error
    assert "service account" in steps.start(listed | {"k8s-pod": {"serviceAccountName": "x"}}).error
    # An older kubectl, or one behind a proxy that has no WebSockets, uses the other verb for exec.
    monkeypatch.setenv("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", "false")
    steps.start(listed | {"boot-timeout": "5s"})

    calls = pods.plane.audited(pods.name)
    assert {c.get("annotations", {}).get("authorization.k8s.io/decision") for c in calls} == {
        None,
        "allow",
    }
    used = {
        (
            call["verb"],
            of.get("apiGroup", ""),
            "/".join(filter(None, (of["resource"], of.get("subresource")))),
        )
        for call in calls
        if (of := call.get("objectRef"))
    }
    assert used == GRANTED == {*GRANTS, FOR_KUEUE}


def test_doctor_names_a_missing_grant_and_the_nodes_that_fit(steps, pods):
    pods.add_node({"nvidia.com/gpu.product": "NVIDIA-B300-SXM6-AC"})
    pods.enforce("restricted")
    pods.change(
        "roles", "provisioner", rules=[r for r in ROLE["rules"] if r["resources"] != ["pods/exec"]]
    )
    result = steps.run("doctor", [pods.entry | {"gpu": "B300:2"}])
    assert result.status == 1
    assert "it may not get pods/exec, create pods/exec" in result.log
    assert "it runs as user 1001" in result.log
    result = steps.run(
        "doctor", [pods.entry | {"gpu": ["B300:2", "B300:4"]}], kubeconfig=pods.login("admin")
    )
    assert re.search(r"nodes with 2 x B300.*the cluster has 1", result.log)
    assert re.search(r"nodes with 4 x B300.*has none now.*NVIDIA-B300-SXM6-AC", result.log)
    assert (
        steps.run("doctor", [{"k8s-namespace": pods.name}], kubeconfig=pods.login("admin")).status
        == 0
    )
    assert pods.leftovers() == []


@pytest.mark.parametrize("mode", ["start", "run"])
@pytest.mark.parametrize(
    ("keys", "inputs", "said"),
    [
        ({"k8s-context": "prod"}, {}, "no context 'prod'. Set 'k8s-context' to one of: rig."),
        ({}, {"kubeconfig": ""}, "kubectl has no kubeconfig. Set 'kubeconfig'"),
        ({}, {"kubeconfig": "~/.kube/config"}, "set the variable KUBECONFIG instead"),
        ({"k8s-pod": {"nodeSelektor": {"a": "b"}}}, {}, 'unknown field "spec.nodeSelektor"'),
        ({"k8s-pod": {"hostIPC": "yes please"}}, {}, "hostIPC of type bool. Correct 'k8s-pod'."),
        (
            {"k8s-pod": {"containers": [{"volumeMounts": [{"name": "x", "mountPath": "/x"}]}]}},
            {},
            'Not found: "x"',
        ),
        ({}, {"run-runner-as-user": "ci"}, "securityContext.runAsUser"),
        ({}, {"PATH": "/nowhere"}, "needs kubectl, and this computer has none"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_made(
    steps, sandbox, pods, mode, keys, inputs, said
):
    os.environ["PATH"] = inputs.get("PATH", os.environ["PATH"])
    listed = [pods.entry | keys]
    if mode == "start":  # Even a pod that is only a fallback is checked first.
        listed = [entry(fallback=[{k: v for k, v in listed[0].items() if k != "runs-on"}])]
    given = {name: value for name, value in inputs.items() if name != "PATH"}
    result = steps.run(mode, listed, command="true", **given)
    assert result.status == 2, result.log
    assert said in result.error
    assert sandbox.ec2.instances + sandbox.github.calls("mint") + pods.leftovers() == []


@pytest.mark.parametrize("form", ["yaml", "json", "base64", "crlf", "variable"])
def test_a_kubeconfig_is_taken_as_people_store_it(steps, pods, tmp_path, form):
    text = pods.login()
    (tmp_path / "config").write_text(text)
    given = {
        "yaml": text,
        "json": json.dumps(pods.plane.kubeconfig()),
        "base64": base64.encodebytes(text.encode()).decode(),
        "crlf": text.replace("\n", "\r\n"),
        "variable": "",
    }[form]
    env = {"KUBECONFIG": str(tmp_path / "config")} if form == "variable" else {}
    result = steps.stop(pods.entry, kubeconfig=given, env=env)
    assert (result.status, result.warnings) == (0, "")
    assert f"Searched {pods.name}." in result.log


def test_the_kubeconfig_reaches_no_log_and_no_command_line_and_goes_with_a_killed_step(steps, pods):
    pods.add_node({}, gpus=0)
    script = f"echo my token is {TOKENS['ci']}; exit 1"
    result = steps.start(pods.entry | {"pre-runner-script": script})
    assert "my token is ***" in result.log
    assert TOKENS["ci"] not in result.log

    pods.tap.fault("reserve", hang := Hang())
    process = steps.spawn("start", pods.entry)
    assert hang.reached.wait(60)
    [config] = (pods.top / "temp").glob("kube-*/config")
    assert (config.stat().st_mode & 0o777, config.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    children = [
        pid
        for task in Path(f"/proc/{process.pid}/task").iterdir()
        for pid in (task / "children").read_text().split()
    ]
    seen = [
        Path("/proc", pid, part).read_text() for pid in children for part in ("cmdline", "environ")
    ]
    assert "kubectl" in str(seen)
    assert TOKENS["ci"] not in str(seen)
    process.kill()
    until(lambda: not config.parent.exists())
    hang.release.set()


def test_a_reaper_searches_the_runners_files_cluster_if_it_is_logged_in(
    steps, sandbox, pods, tmp_path
):
    file = json.dumps([pods.entry]).encode()
    sandbox.github.files[sandbox.repository, ".github/runners.yml", ""] = file
    (tmp_path / "config").write_text(pods.login())
    logged_in = steps.reap(kubeconfig="", env={"KUBECONFIG": str(tmp_path / "config")})
    assert re.search(f"Searched .*{pods.name}", logged_in.log)
    without = steps.reap(kubeconfig="")
    assert without.status == 0
    assert f"Left out {pods.name}" in without.log
