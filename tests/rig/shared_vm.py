"""A booted machine with four cards and Docker's real client, for serve to share out."""

import shutil

from provisioner.sandbox import Boot
from provisioner.sandbox.github_state import Job, Run
from tests.rig import needs
from tests.rig.broker import Broker
from tests.rig.dockerd import Dockerd
from tests.rig.gpus import build_libcuda, scripted_nvidia_smi
from tests.rig.steps import until
from tests.rig.vm import real_runner


def fit_four_cards(vm, model="A10G"):
    vm.fit_a_gpu()
    build_libcuda(vm.shared / "libcuda.so.1", seen=4)
    (vm.shared / "load").write_text("0 0\n" * 4)
    (vm.shared / "load").chmod(0o666)
    vm.fake("nvidia-smi", scripted_nvidia_smi("/mnt/load", model), log=False)
    vm.fake("sleep", 'exec /usr/bin/sleep "${1/90/0}"', log=False)


class SharedVm:
    def __init__(self, steps, vm):
        self._steps, self._sandbox, self._vm = steps, steps.sandbox, vm
        self.dockerd, self._broker = Dockerd(), Broker(steps.sandbox)
        fit_four_cards(vm)
        shutil.copy(needs.program("docker"), vm.shared / "docker")
        vm.fake("docker", f'DOCKER_HOST={self.dockerd.address} exec /mnt/docker "$@"', log=False)
        self._sandbox.machines.default = Boot(online_after_s=None)
        self._sandbox.github.archives["x64"] = real_runner()
        self._sandbox.github.runs[9] = Run(workflow_id=self._sandbox.github.queue.workflow_id("CI"))

    def queue(self, script):
        github = self._sandbox.github
        with github.lock:
            job = self._broker.queue("gpu", {"run": script}, run_id=9)
            job.listed = Job(run_id=9, labels=["gpu"], created_at=self._sandbox.clock.now())
            github.jobs.append(job.listed)
        return job

    def serve(self, listed):
        """Begins serve, and boots the first machine that it launches."""
        process = self._steps.spawn("serve", listed, workflows="CI", env={"GITHUB_RUN_ID": ""})
        until(lambda: self._sandbox.ec2.running or process.poll() is not None)
        assert process.poll() is None, process.stdout.read()
        self._vm.boot(self._sandbox.ec2.running[0].script)
        return process
