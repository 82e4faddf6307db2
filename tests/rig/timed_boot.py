"""Boots user data in the tests' sandbox for scripts/bench, and prints the seconds that it took.

Waiting for Docker, the gate and the download are each scripted to take ten seconds.
"""

import tempfile
from pathlib import Path

from provisioner.sandbox import FakeClock, Sandbox
from tests.rig.gpus import build_libcuda, scripted_nvidia_smi
from tests.rig.steps import AMI, Steps, entry
from tests.rig.vm import Vm, archive

with tempfile.TemporaryDirectory() as folder, Sandbox(FakeClock()) as sandbox:
    sandbox.ec2.add_image(AMI)
    sandbox.github.archives["x64"] = archive("date +%s.%N >/mnt/listening")
    Steps(sandbox, Path(folder)).started(entry(gpu="A10G"))
    vm = Vm(Path(folder))
    build_libcuda(vm.shared / "libcuda.so.1")
    (vm.shared / "load").write_text("0 0\n")
    vm.image = "cp /mnt/libcuda.so.1 /usr/local/lib; ldconfig -X; date +%s.%N >/mnt/began"
    vm.fake("docker", "/usr/bin/sleep 10")
    vm.fake("nvidia-smi", f"/usr/bin/sleep 10; {scripted_nvidia_smi('/mnt/load')}")
    vm.fake("curl", '/usr/bin/sleep 10; exec /usr/bin/curl "$@"')
    vm.boot(sandbox.ec2.running[0].script)
    vm.wait()
    vm.close()
    print(float(vm.read("listening")) - float(vm.read("began")))
