"""The real kubelet, containerd and runc in QEMU, as a node of the real control plane."""

import hashlib
import io
import json
import re
import shutil
import subprocess
import tarfile
import time
from pathlib import Path

import pytest

from provisioner.runtime.clock import SystemClock
from tests.rig import images, needs
from tests.rig.guest import guest_command
from tests.rig.pods import H100S, RUNNER
from tests.rig.steps import leftovers
from tests.rig.vm import archive

HOST, GUEST = "10.0.2.2", "10.0.2.15"  # QEMU's own network has these addresses.
NODE = """#!/bin/bash
exec &>/dev/console
link=$(ls /sys/class/net | grep ^e)
ip link set $link up && ip addr add {guest}/24 dev $link && ip route add default via {host}
mount /dev/vdc /mnt && cd /mnt
echo 'version = 2' >cri.toml
echo 'plugins."io.containerd.grpc.v1.cri".sandbox_image = "rig/minimal:1"' >>cri.toml
containerd --config cri.toml --log-level warn &
until ctr -n k8s.io images import image.tar; do sleep 2; done
./kubelet --config kubelet.json --kubeconfig admin.json --hostname-override {name} \\
  --node-labels {labels}
"""
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "makeIPTablesUtilChains": False,
    "evictionHard": {"memory.available": "10Mi"},
    "imageGCHighThresholdPercent": 100,
}


@pytest.fixture
def clock():
    return SystemClock()


def write_image(path):
    """Packs the minimal image's programs and their libraries in the form of docker save."""
    programs = [shutil.which(name) for name in images.PROGRAMS["minimal"].split()]
    linked = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    files = {f"usr/bin/{Path(name).name}": Path(name).read_bytes() for name in programs}
    files |= {name: Path("/", name).read_bytes() for name in re.findall(r"\s/(\S+) \(", linked)}
    files["usr/bin/nvidia-smi"] = b"#!/usr/bin/sh\necho 'NVIDIA H100, GPU-0a, 81559, 570.86'\n"
    files["bin/bash"] = files["usr/bin/bash"]
    layer = packed(files)
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Env": ["PATH=/usr/bin"], "Entrypoint": ["sleep", "inf"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config", "RepoTags": ["rig/minimal:1"], "Layers": ["layer"]}]
    texts = {"config": config, "manifest.json": manifest}
    path.write_bytes(
        packed({"layer": layer, **{n: json.dumps(v).encode() for n, v in texts.items()}})
    )


def packed(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755
            tar.addfile(member, io.BytesIO(content))
    return data.getvalue()


def slowly(condition, console):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline, console.read_text(errors="replace")[-5000:]
        time.sleep(1)


@pytest.fixture
def node(pods, sandbox, tmp_path):
    (files := tmp_path / "files").mkdir()
    write_image(files / "image.tar")
    shutil.copy(needs.program("kubelet"), files)
    admin = pods.plane.kubeconfig("admin", f"https://{HOST}:6443")
    admin["clusters"][0]["cluster"]["certificate-authority"] = shutil.copy(
        pods.plane.certificate, files
    ).rpartition("/")[2]
    for name, value in {"admin.json": admin, "kubelet.json": KUBELET}.items():
        (files / name).write_text(json.dumps(value))
    subprocess.run(["mkfs.ext4", "-qd", files, tmp_path / "disk", "300M"], check=True)
    # The API server reaches the kubelet at the guest's address, which QEMU passes on.
    route = ["ip", "route", "replace", "local", GUEST, "dev", "lo", "src", "127.0.0.1"]
    subprocess.run(route, check=True)
    labels = ",".join(f"{key}={value}" for key, value in {"test": pods.name, **H100S}.items())
    script = NODE.format(guest=GUEST, host=HOST, name=pods.name, labels=labels)
    command = guest_command(
        script.encode(), tmp_path, network="user,model=virtio,hostfwd=tcp::10250-:10250"
    )
    command += ["-m", "3072", "-drive", f"if=virtio,format=raw,file={tmp_path}/disk"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as guest:
        try:
            path = f"/api/v1/nodes/{pods.name}"
            slowly(lambda: pods.plane.request("GET", path).status == 200, tmp_path / "tty")
            pods.plane.call(
                "PATCH", f"{path}/status", {"status": {"capacity": {"nvidia.com/gpu": "1"}}}
            )
            runner = RUNNER.format(port=sandbox.github.url.rpartition(":")[2])
            sandbox.github.archives["x64"] = archive(runner.replace("127.0.0.1", HOST))
            yield tmp_path / "tty"
        finally:
            guest.kill()


@pytest.mark.timeout(1800)
def test_a_real_node_runs_evicts_and_kills_our_pods(steps, sandbox, pods, node, tmp_path):
    resources = {"requests": {"cpu": "100m"}, "limits": {"memory": "200Mi"}}
    # The node has no network plugin, and without this a pod would wait for one.
    overlay = {"hostNetwork": True, "containers": [{"resources": resources}]}
    listed = pods.entry | {"gpu": "H100", "k8s-image": "rig/minimal:1", "k8s-pod": overlay}
    (workspace := tmp_path / "workspace").mkdir()
    (workspace / "kernel.cu").write_text("kernel")
    steps.env["GITHUB_WORKSPACE"], evidence = str(workspace), tmp_path / "evidence"

    steps.started(listed)
    assert steps.stop(listed).status == 0
    assert leftovers(sandbox) + pods.leftovers() == []

    steps.started(listed)
    pods.evict(*pods.names("pods"))
    slowly(lambda: not pods.names("pods"), node)
    assert steps.stop(listed).outputs["interrupted"] == "true"

    as_1001 = listed | {"k8s-pod": overlay | {"securityContext": {"runAsUser": 1001}}}
    command = 'cp kernel.cu out; touch ~/file; echo "ran as $(id -u)"; exit 3'
    result = steps.run("run", [as_1001], command=command, collect="out", evidence_dir=str(evidence))
    assert (result.status, "ran as 1001" in result.log) == (3, True), result.log
    assert (evidence / "out").read_text() == "kernel"

    error = steps.run("run", [listed], command="tail /dev/zero").error
    assert "ran out of memory" in error
    assert "OOMKilled at its limit of 200Mi" in error

    keys = {
        "k8s-image": "rig/other:1",
        "k8s-pod": overlay | {"containers": [{"resources": resources, "imagePullPolicy": "Never"}]},
    }
    assert "The image cannot be pulled" in steps.start(listed | keys).error
    assert leftovers(sandbox) + pods.leftovers() == []
