"""A stand-in for one node's kubelet, which runs each pod's command in namespaces of its own.

What it reports follows Kubernetes' documents on a pod's lifecycle, and containerd's messages.
"""

import json
import os
import re
import signal
import subprocess
import threading
import time
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

import urllib3

from tests.rig import images, needs
from tests.rig.kubelet_server import KubeletServer

_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "SETUID", "SETGID", "KILL")
_NO_BASH = (
    "failed to create containerd task: OCI runtime create failed: unable to start container "
    'process: exec: "bash": executable file not found in $PATH: unknown'
)


def now():
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def expanded(text, variables):
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: variables.get(m[1], m[0]) if m[1] else "$", text)


class Container:
    def __init__(self, pod, folder):
        self.pod, self.folder, self.name = pod, folder, pod["metadata"]["name"]
        self.spec = pod["spec"]["containers"][0]
        self.user = pod["spec"].get("securityContext", {}).get("runAsUser", 0)
        self.variables = {
            "PATH": "/usr/local/nvidia:/usr/bin",
            "LD_LIBRARY_PATH": "/usr/local/nvidia",
            "HOME": "/" if self.user else "/root",
            **{each["name"]: each.get("value", "") for each in self.spec.get("env", [])},
        }
        self.pid = self.running_at = self.kill_at = None
        self.reason, self.is_deleted, self.is_over = None, False, False

    def as_its_user(self, command):
        user = [f"--reuid={self.user}", f"--regid={self.user}", "--clear-groups"]
        return ["/usr/bin/setpriv", *user, "--", *command]

    def entering(self, command):
        nsenter = [needs.program("nsenter"), f"--target={self.pid}", "--mount", "--pid", "--root"]
        return [*nsenter, "--wd", "--", *self.as_its_user(command)]

    def signal(self, number, reason=None):
        self.reason = reason or self.reason
        with suppress(OSError, TypeError):
            os.kill(self.pid, number)


class Kubelet:
    def __init__(self, plane, name, folder, *, labels, capacity, model="H100 80GB HBM3"):
        self.name, self.model, self.containers = name, model, {}
        self.faults = {}  # These are given to the driver's library.
        self.answering = threading.Event()  # Clearing this hangs the node.
        self.answering.set()
        self._plane, self._folder, self._is_closed = plane, folder, False
        self._lock, self._threads = threading.Lock(), []
        self._server = KubeletServer(plane, self.containers)
        resources = {"cpu": "256", "memory": "1024Gi", "pods": "110", **capacity}
        status = {
            "capacity": resources,
            "allocatable": resources,
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._server.server_port}},
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        taints = [{"key": key, "effect": "NoSchedule"} for key in capacity if "/gpu" in key]
        node = {"metadata": {"name": name, "labels": labels}, "spec": {"taints": taints}}
        path = f"/api/v1/pods?watch=true&resourceVersion=0&fieldSelector=spec.nodeName={name}"
        self._watch = plane.request("GET", path, preload_content=False)
        threading.Thread(target=self._follow, daemon=True).start()
        plane.call("POST", "/api/v1/nodes", {**node, "status": status})

    def close(self):
        self._is_closed = True
        self.answering.set()
        self._watch.shutdown()
        for thread in self._threads:
            thread.join()
        self._server.close()
        self._plane.request("DELETE", f"/api/v1/nodes/{self.name}")

    @property
    def running(self):
        return [each for each in list(self.containers.values()) if each.pid and not each.is_over]

    def _follow(self):
        with suppress(urllib3.exceptions.HTTPError, OSError, ValueError):
            for line in self._watch:
                pod = json.loads(line)["object"]
                if (name := pod["metadata"]["name"]) not in self.containers:
                    self.containers[name] = Container(pod, self._folder / name)
                    thread = threading.Thread(target=self._keep, args=[self.containers[name]])
                    self._threads.append(thread)
                    thread.start()
                self.containers[name].is_deleted = "deletionTimestamp" in pod["metadata"]

    def _keep(self, container):
        image = container.spec["image"]
        if image not in images.PROGRAMS:
            said = f'failed to pull and unpack image "docker.io/library/{image}": not found'
            waiting = {"reason": "ErrImagePull", "message": said}
            self._report(
                container,
                "Pending",
                {"waiting": {"reason": "ContainerCreating"} if image == "slow" else waiting},
            )
        elif "bash" not in images.PROGRAMS[image].split():
            ended = {"exitCode": 128, "reason": "StartError", "message": _NO_BASH}
            self._report(container, "Failed", {"terminated": ended})
        else:
            self._run(container, image)
        while not (self._is_closed or container.is_deleted):
            time.sleep(0.05)
        self.answering.wait()
        self._plane.request("DELETE", self._path(container) + "?gracePeriodSeconds=0")

    def _run(self, container, image):
        spec, process = container.pod["spec"], self._start(container, image)
        self._report(container, "Running", {"running": {"startedAt": now()}})
        container.running_at, more = time.time(), {}
        while process.poll() is None:
            self.answering.wait()
            if time.time() > container.running_at + spec.get("activeDeadlineSeconds", 1e9):
                more = {"reason": "DeadlineExceeded", "message": "Pod was active for too long"}
            if (container.is_deleted or more) and container.kill_at is None:
                container.kill_at = time.time() + spec["terminationGracePeriodSeconds"]
                container.signal(signal.SIGTERM)
            if self._is_closed or time.time() > (container.kill_at or float("inf")):
                container.signal(signal.SIGKILL)
            time.sleep(0.05)
        container.is_over, status = True, process.returncode
        reason = container.reason or ("Error" if status else "Completed")
        ended = {"exitCode": status, "reason": reason, "finishedAt": now()}
        self._report(
            container, "Failed" if status or more else "Succeeded", {"terminated": ended}, more
        )

    def _start(self, container, image):
        container.folder.mkdir()
        with self._lock:
            options = images.mounts_of(image, self._folder)
        for mount in container.spec["volumeMounts"]:
            (volume := container.folder / mount["name"]).mkdir()
            volume.chmod(0o777)
            options += ["--bind", volume, mount["mountPath"]]
        if count := int(container.spec["resources"].get("limits", {}).get("nvidia.com/gpu", 0)):
            driver = images.driver_in(container.folder / "driver", self.model, count, **self.faults)
            options += ["--ro-bind", driver, "/usr/local/nvidia"]
        for capability in _CAPABILITIES:
            options += ["--cap-add", f"CAP_{capability}"]
        reading, writing = os.pipe()
        bwrap = [needs.program("bwrap"), "--unshare-pid", "--as-pid-1", "--info-fd", str(writing)]
        bwrap += ["--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev", "--chdir", "/"]
        bwrap += [word for name in ("/usr", "/usr/local", "/etc") for word in ("--dir", name)]
        command = [expanded(word, container.variables) for word in container.spec["command"]]
        with (container.folder / "log").open("w") as log, os.fdopen(reading) as info:
            process = subprocess.Popen(
                [*bwrap, *options, *container.as_its_user(command)],
                env=container.variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[writing],
            )
            os.close(writing)
            container.pid = json.load(info)["child-pid"]
        # Until bubblewrap has changed the root, exec would enter the wrong one.
        while (
            process.poll() is None and not Path(f"/proc/{container.pid}/root/provisioner").exists()
        ):
            time.sleep(0.01)
        return process

    def _report(self, container, phase, state, more=None):
        self.answering.wait()
        own = {"name": container.spec["name"], "image": container.spec["image"], "imageID": ""}
        own |= {"state": state, "ready": phase == "Running", "restartCount": 0}
        status = {"phase": phase, "containerStatuses": [own], **(more or {})}
        self._plane.request("PATCH", self._path(container) + "/status", {"status": status})

    def _path(self, container):
        return f"/api/v1/namespaces/{container.pod['metadata']['namespace']}/pods/{container.name}"
