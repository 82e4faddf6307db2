"""Boots user data in the tests' sandbox for scripts/bench, and prints the seconds that it took.

Waiting for Docker, the gate and the download are each scripted to take ten seconds, and the cache's
restore to take nine.
"""

import tempfile
from pathlib import Path
from unittest import mock

import pytest

from provisioner.backends.ec2.bucket import Bucket
from provisioner.boot.console import Console
from provisioner.boot.programs import RESTIC
from provisioner.sandbox import FakeClock, Sandbox
from tests.rig.caches import publish
from tests.rig.gpus import build_libcuda, scripted_nvidia_smi
from tests.rig.steps import AMI, Steps, entry
from tests.rig.vm import Vm, archive

SLOW_RESTIC = b"""#!/bin/bash
[[ $* == *snapshots* ]] && echo '"total_bytes_processed":1,"id":"a"' || /usr/bin/sleep 9
"""

with tempfile.TemporaryDirectory() as folder, Sandbox(FakeClock()) as sandbox:
    sandbox.ec2.add_image(AMI)
    sandbox.github.archives["x64"] = archive("date +%s.%N >/mnt/listening")
    publish(sandbox, pytest.MonkeyPatch(), RESTIC, "restic", SLOW_RESTIC)
    steps, store = Steps(sandbox, Path(folder)), sandbox.s3.add_bucket()
    role = {"aws_role": sandbox.ec2.account.role, "aws_access_key": "", "aws_secret_key": ""}
    with mock.patch.object(Bucket, "keys_in", return_value=["a save"]):
        steps.started(entry(gpu="A10G", cache=True), store=store, **role)
    vm = Vm(Path(folder))
    build_libcuda(vm.shared / "libcuda.so.1")
    (vm.shared / "load").write_text("0 0\n")
    vm.image = "cp /mnt/libcuda.so.1 /usr/local/lib; ldconfig -X; date +%s.%N >/mnt/began"
    vm.fake("docker", "/usr/bin/sleep 10")
    vm.fake("nvidia-smi", f"/usr/bin/sleep 10; {scripted_nvidia_smi('/mnt/load')}")
    vm.fake("curl", '[[ $* != *runner.tar.gz* ]] || /usr/bin/sleep 10; exec /usr/bin/curl "$@"')
    vm.boot(sandbox.ec2.running[0].script)
    vm.wait()
    vm.close()
    assert Console(vm.console).step_seconds["cache"] >= 9, vm.console
    print(float(vm.read("listening")) - float(vm.read("began")))
