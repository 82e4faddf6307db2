"""One test's namespace of the real control plane, its nodes, and a user with only our Role."""

import os
import secrets
import shutil
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

import yaml

from tests.rig import needs
from tests.rig.control_plane import control_plane
from tests.rig.kubelet import Kubelet
from tests.rig.site import Tap, let_runners_come_online
from tests.rig.steps import until
from tests.rig.vm import RUNS_A_JOB, archive

ROLE = yaml.safe_load((needs.ROOT / "iam/kubernetes-role.yml").read_text())
H100S = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3", "nvidia.com/gpu.memory": "81559"}
# Reports each call to the tap, before and after. With no answer, the call is lost.
SHIM = """#!/bin/bash
tell() {{
  exec 3<>/dev/tcp/127.0.0.1/{port} && printf 'GET /%s HTTP/1.0\\r\\n\\r\\n' "$1" >&3 &&
    read -r _ <&3 && exec 3<&- && return
  echo 'Unable to connect to the server: unexpected EOF' >&2 && exit 1
}} 2>&4
exec 4>&2
case "$*" in
  *dryRun* | *selfsubject*) exec {kubectl} "$@" ;;
  *' create '*) call=reserve ;;
  *' get '*/jobs\\?* | *' get '*/pods\\?*) call=list ;;
  *' patch '*) call=relabel ;;
  *' delete '*) call=end ;;
  *' bash -s')
    script=$(cat)
    [[ $script =~ .*$'\\n'do_([a-z_]+)[[:space:]] ]] && call=${{BASH_REMATCH[1]}}
    exec <<<"$script"
    ;;
  *) exec {kubectl} "$@" ;;
esac
tell "$call"
{kubectl} "$@" >{top}/reply.$$ 2>{top}/errors.$$
status=$?
tell "$call:done"
cat {top}/reply.$$
cat {top}/errors.$$ >&2
exit $status
"""
# Comes online with nothing but bash, and then waits for the file that stands for a job.
RUNNER = """
tell() {{
  exec 3<>/dev/tcp/127.0.0.1/{port}
  printf 'POST /%s HTTP/1.0\\r\\nContent-Length: %s\\r\\n\\r\\n%s' $1 ${{#settings}} "$settings" >&3
  read -r _ <&3
}}
settings=$(<.runner)
trap 'tell offline' EXIT
tell online
until [[ -e /provisioner/job ]]; do sleep 0.3; done
""" + RUNS_A_JOB.replace("/mnt/events", "/provisioner/events").format(job=". /provisioner/job")


class Pods(ExitStack):
    def __init__(self, sandbox):
        super().__init__()
        needs.real_root()
        self.plane, self._sandbox, self.nodes = control_plane(), sandbox, []
        self.name = f"ci-{secrets.token_hex(4)}"
        self.entry = {"runs-on": "gpu", "k8s-namespace": self.name, "k8s-image": "minimal"}

    def __enter__(self):
        top = self.top = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        top.chmod(0o755)
        self._make_namespace()
        self.tap = Tap(self._sandbox.clock, threading.RLock(), lambda: None)
        self.callback(self.tap.close)
        for name in ("bin", "temp"):
            (top / name).mkdir()
        kubectl = f"{needs.program('kubectl')} --cache-dir={self.plane.top}/cache"
        port = self.tap.url.rpartition(":")[2]
        (top / "bin/kubectl").write_text(SHIM.format(kubectl=kubectl, port=port, top=top))
        (top / "bin/kubectl").chmod(0o755)
        os.environ["PATH"] = f"{top}/bin:{os.environ['PATH']}"  # The sandbox restores the variable.
        github = self._sandbox.github
        github.archives["x64"] = archive(RUNNER.format(port=github.url.rpartition(":")[2]))
        let_runners_come_online(github)
        self.env = {"RUNNER_TEMP": str(top / "temp")}
        self.inputs = {"kubeconfig": self.login()}
        return self

    def login(self, user="ci", **details):
        return yaml.safe_dump(self.plane.kubeconfig(user, **details))

    def add_node(self, labels=H100S, gpus=2, resource="nvidia.com/gpu", **details):
        name = f"{self.name}-{len(self.nodes)}"
        (self.top / name).mkdir()
        own, capacity = {"test": self.name, **labels}, {resource: str(gpus)} if gpus else {}
        self.nodes.append(
            Kubelet(self.plane, name, self.top / name, labels=own, capacity=capacity, **details)
        )
        self.callback(self.nodes[-1].close)
        return self.nodes[-1]

    def path(self, kind, name=""):
        api = {"jobs": "apis/batch/v1", "workloads": "apis/kueue.x-k8s.io/v1beta2"}.get(
            kind, "api/v1"
        )
        api = "apis/rbac.authorization.k8s.io/v1" if kind.startswith("role") else api
        return f"/{api}/namespaces/{self.name}/{kind}/{name}".rstrip("/")

    def make(self, kind, name, /, **body):
        body = {**body, "metadata": {"name": name, **body.get("metadata", {})}}
        return self.plane.call("POST", self.path(kind), body)

    def change(self, kind, name, **changes):
        return self.plane.call("PATCH", self.path(kind, name), changes)

    def listed(self, kind):
        return self.plane.call("GET", self.path(kind))["items"]

    def names(self, kind):
        return [item["metadata"]["name"] for item in self.listed(kind)]

    def enforce(self, level):
        labels = {"pod-security.kubernetes.io/enforce": level}
        self.plane.call(
            "PATCH", f"/api/v1/namespaces/{self.name}", {"metadata": {"labels": labels}}
        )

    def set_quota(self, **hard):
        self.make("resourcequotas", "gpus", spec={"hard": hard})
        until(lambda: self.listed("resourcequotas")[0]["status"].get("used"))

    def evict(self, pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        self.plane.call("POST", self.path("pods", f"{pod}/eviction"), eviction)

    @property
    def running(self):
        return [container for node in self.nodes for container in node.running]

    def give_job(self, script=""):
        [container] = self.running
        (self.top / "job").write_text(script)
        shutil.move(self.top / "job", container.folder / "provisioner/job")
        return container

    def leftovers(self):
        return sorted({*self.names("jobs"), *self.names("pods"), *(c.name for c in self.running)})

    def _make_namespace(self):
        only_its_nodes = {"scheduler.alpha.kubernetes.io/node-selector": f"test={self.name}"}
        namespace = {"metadata": {"name": self.name, "annotations": only_its_nodes}}
        self.plane.call("POST", "/api/v1/namespaces", namespace)
        self.callback(self._tidy)
        self.make("serviceaccounts", "default")
        self.plane.call("POST", self.path("roles"), ROLE)
        role = {"kind": "Role", "name": ROLE["metadata"]["name"]}
        self.make("rolebindings", "ci", roleRef=role, subjects=[{"kind": "User", "name": "ci"}])

    def _tidy(self):
        """Deleting the namespace would make its controller list every kind of object."""
        for kind in ("jobs", "pods"):
            self.plane.request("DELETE", self.path(kind) + "?gracePeriodSeconds=0")
