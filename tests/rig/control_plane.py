"""The real etcd, kube-apiserver, scheduler and controller-manager, one set for a whole test run.

The first worker that needs them starts them, and they end when the test run's main process does.
"""

import fcntl
import json
import os
import re
import subprocess
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import urllib3
import yaml

from tests.rig import needs

URL = "https://127.0.0.1:6443"
ISSUER = "https://127.0.0.1:6444"
TOKENS = {"admin": "token-of-the-administrator", "ci": "token-of-the-ci-user"}
CONTROLLERS = "job,ttl-after-finished,garbagecollector,resourcequota,namespace,podgc"
AUDIT = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [{"level": "Metadata", "users": ["ci"]}],
}
# Kueue itself does not run. This lets a test write what it would.
WORKLOADS = {
    "metadata": {"name": "workloads.kueue.x-k8s.io"},
    "spec": {
        "group": "kueue.x-k8s.io",
        "scope": "Namespaced",
        "names": {"plural": "workloads", "kind": "Workload"},
        "versions": [
            {
                "name": "v1beta2",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}


class ControlPlane:
    def __init__(self):
        needs.loopback_only()
        for name in ("etcd", "kube-apiserver", "kubectl", "openssl"):
            needs.program(name)
        self._owner = os.getppid() if "PYTEST_XDIST_WORKER" in os.environ else os.getpid()
        began_at = Path(f"/proc/{self._owner}/stat").read_text().split()[21]
        self.top = Path(tempfile.gettempdir(), f"control-plane-{self._owner}-{began_at}")
        self.top.mkdir(exist_ok=True)
        self.certificate, self.key = self.top / "cert.pem", self.top / "key.pem"
        self.pool = urllib3.PoolManager(maxsize=8, ca_certs=self.certificate, retries=False)
        with (self.top / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not self.key.exists():
                self._start()

    def request(self, method, path, body=None, **options):
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {
            "Authorization": f"Bearer {TOKENS['admin']}",
            "Content-Type": f"application/{kind}",
        }
        data = None if body is None else json.dumps(body)
        return self.pool.request(method, URL + path, body=data, headers=headers, **options)

    def call(self, method, path, body=None):
        reply = self.request(method, path, body)
        assert reply.status < 300, reply.data
        return reply.json()

    def kubeconfig(self, user="ci", server=URL):
        cluster = {"server": server, "certificate-authority": str(self.certificate)}
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "rig",
            "clusters": [{"name": "rig", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": TOKENS.get(user, "an-expired-token")}}],
            "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": user}}],
        }

    def audited(self, namespace):
        """Returns each call that the user ci has made there, once for each stage of it."""
        lines = (self.top / "audit.log").read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if f'"namespace":"{namespace}"' in line]

    def _start(self):
        top, pair = self.top, ["-keyout", self.key, "-out", self.certificate]
        subject = ["-subj", "/CN=rig", "-addext", "subjectAltName=IP:127.0.0.1,IP:10.0.2.2"]
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *pair]
        subprocess.run(command, check=True, capture_output=True)
        (top / "tokens").write_text(
            f"{TOKENS['admin']},admin,1,system:masters\n{TOKENS['ci']},ci,2\n"
        )
        (top / "audit.json").write_text(json.dumps(AUDIT))
        (top / "trust.json").write_text(json.dumps(self._trust_in_github()))
        (top / "admin").write_text(json.dumps(self.kubeconfig("admin")))
        self._run("etcd", f"--data-dir={top}/etcd", "--unsafe-no-fsync")
        self._run(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
            *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24"),
            *(f"--tls-cert-file={self.certificate}", f"--tls-private-key-file={self.key}"),
            *(f"--token-auth-file={top}/tokens", "--authorization-mode=RBAC"),
            f"--authentication-config={top}/trust.json",
            "--service-account-issuer=https://rig",
            f"--service-account-key-file={self.key}",
            f"--service-account-signing-key-file={self.key}",
            *(f"--audit-policy-file={top}/audit.json", f"--audit-log-path={top}/audit.log"),
            "--kubelet-preferred-address-types=InternalIP",
            # Each test's namespace has nodes of its own, which no controller watches over.
            "--enable-admission-plugins=PodNodeSelector",
            "--disable-admission-plugins=TaintNodesByCondition",
            # With this, exec reaches a kubelet as the WebSocket that kubectl opened.
            "--feature-gates=TranslateStreamCloseWebsocketRequests=false",
        )
        deadline = time.monotonic() + 180
        while not self._is_ready():
            assert time.monotonic() < deadline, (top / "kube-apiserver.log").read_text()[-2000:]
            time.sleep(0.2)
        self.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", WORKLOADS)
        common = [f"--kubeconfig={top}/admin", "--leader-elect=false", "--secure-port=0"]
        self._run("kube-scheduler", *common)
        self._run("kube-controller-manager", *common, f"--controllers={CONTROLLERS}")
        # The rest of a test's waits are then for the product, and not for these two to begin.
        while "Caches are synced" not in (top / "kube-controller-manager.log").read_text():
            assert time.monotonic() < deadline
            time.sleep(0.2)

    def _trust_in_github(self):
        """Returns the manual's configuration, for an issuer that a test can stand up."""
        page = (needs.ROOT / "docs/kubernetes.md").read_text()
        config = yaml.safe_load(re.search("apiVersion: apiserver[^`]*", page)[0])
        own = {"url": ISSUER, "certificateAuthority": self.certificate.read_text()}
        config["jwt"][0]["issuer"] |= own
        return config

    def _is_ready(self):
        with suppress(urllib3.exceptions.HTTPError):
            return self.request("GET", "/readyz").status == 200

    def _run(self, name, *arguments):
        watch = f'"$@" & tail --pid={self._owner} -f /dev/null; kill -KILL $!; rm -rf {self.top}'
        with (self.top / f"{name}.log").open("w") as log:
            subprocess.Popen(
                ["sh", "-c", watch, "-", needs.program(name), *arguments],
                env={"PATH": os.defpath},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )


control_plane = cache(ControlPlane)
