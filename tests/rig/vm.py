"""Boots user data as root in namespaces of its own, where powering off is only written down."""

import io
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from provisioner.sandbox.github_registration import STAND_IN, archive_of
from tests.rig import needs
from tests.rig.gpus import build_libcuda

CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "SETUID", "SETGID", "KILL")
PATH = "/usr/local/sbin:/usr/sbin:/usr/bin"
# Nothing runs unless every way to power off is a fake.
GUARD = """
for name in poweroff shutdown systemctl; do
  grep -q '^# fake$' "$(command -v $name)" || exit 99
done
bash -e /mnt/image.sh && bash /mnt/user-data || exit
# cloud-init is done once the user data returns. A boot that left it goes on until the power-off.
touch /mnt/cloud-init-done
while [[ -d /run/provisioner/claimed ]] && ! grep -q '^poweroff' /mnt/events; do
  /usr/bin/sleep 0.1
done
"""
# These stand in for the runner program where a test is about the scripts around it. The job's event
# is an empty object, in octal because these texts are templates.
STARTS_A_JOB = (
    'printf "\\173\\175" | GITHUB_EVENT_PATH=/dev/stdin bash -e "$ACTIONS_RUNNER_HOOK_JOB_STARTED"'
)
RUNS_A_JOB = f"""
{STARTS_A_JOB} || exit
echo "job $(id -u)" >>/mnt/events
{{job}}
bash -e "$ACTIONS_RUNNER_HOOK_JOB_COMPLETED"
"""
# Answers what the runner asks of Docker for a container job.
DOCKER = """case $1 in
  version) echo "'1.45'" ;;
  create) echo 0123456789ab ;;
  ps) [[ $* != *status=running* ]] || echo '0123456789ab Up 1 second' ;;
esac"""


def archive(run="", config="exit 1"):
    scripts = {"run.sh": f"#!/bin/bash\n{run}\n", "config.sh": f"#!/bin/bash\n{config}\n"}
    return archive_of(scripts | STAND_IN)


def runner_with(job="", exports=""):
    return archive((exports and f"export {exports}") + RUNS_A_JOB.format(job=job))


@cache
def real_runner():
    needs.program("actions-runner")
    packed = io.BytesIO()

    def executable(member):
        member.mode |= 0o755 if member.name.endswith(".sh") else 0
        return member

    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=0) as tar:
        tar.add(needs.PROGRAMS / "lib/actions-runner", ".", filter=executable)
    return packed.getvalue()


class Vm:
    def __init__(self, folder):
        needs.loopback_only()
        needs.real_root()
        for name in ("curl", "runuser", "useradd"):
            needs.program(name)
        self._bwrap = needs.program("bwrap")
        self._fakes, self.shared = folder / "fakes", folder / "shared"
        for made in (self._fakes, self.shared):
            made.mkdir()
            made.chmod(0o777)
        (self.shared / "events").touch()
        (self.shared / "events").chmod(0o666)
        (self.shared / "console").touch()
        self.image = ""  # This bash runs before the boot, to make the image what a test needs.
        self.metadata = "127.0.0.1:1"  # A spot machine asks here for its notice.
        self.path = PATH
        self.hidden = []  # The image lacks these programs.
        self._process = None
        # The sandbox dies with the thread that starts it, so that thread must last.
        self._parent = ThreadPoolExecutor(1)
        for name in ("poweroff", "shutdown", "systemctl"):
            self.fake(name)
        self.fake("docker")
        self.fake("dockerd")
        # Long waits are written down and cut short; polling keeps its pace.
        self.fake(
            "sleep",
            'if [[ $1 != 1 ]]; then echo "sleep $1" >>/mnt/events; fi; exec /usr/bin/sleep 0.05',
            log=False,
        )

    def fake(self, name, body="", *, log=True):
        record = f'echo "{name} $*" >>/mnt/events' if log else ""
        (self._fakes / name).write_text(f"#!/bin/bash\n# fake\n{record}\n{body}\n")
        (self._fakes / name).chmod(0o755)

    def fit_a_gpu(self):
        """Gives the image a driver, which nothing in the entry has to point to."""
        needs.system_python()
        build_libcuda(self.shared / "libcuda.so.1", seen=1)
        self.fake("nvidia-smi", "echo 'NVIDIA A10G, GPU-0a1b2c3d, 23028, 570.86.15'", log=False)
        self.image += "\necho /mnt >/etc/ld.so.conf.d/cuda.conf; ldconfig -X"

    def remove_fakes(self, *names):
        for name in names:
            (self._fakes / name).unlink()

    def boot(self, script):
        (self.shared / "user-data").write_text(script)
        # Whatever accounts the host has, the image starts without ours.
        fresh = (
            "sed -i -E '/^(runner|docker|[^:]*:[^:]*:1001):/d' /etc/{passwd,group,shadow,gshadow}"
        )
        (self.shared / "image.sh").write_text(f"{fresh}\n{self.image}\n")
        command = [self._bwrap, "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
        command += ["--die-with-parent", "--unshare-pid", "--unshare-ipc", "--unshare-uts"]
        command += ["--overlay-src", "/etc", "--tmp-overlay", "/etc"]
        command += ["--overlay-src", "/usr/local", "--tmp-overlay", "/usr/local"]
        for folder in ("/run", "/home", "/opt", "/root", "/var/log", "/var/lib"):
            command += ["--tmpfs", folder]
        # The host's own disks and GPUs stay out of sight.
        command += ["--tmpfs", "/sys"]
        command += ["--perms", "1777", "--tmpfs", "/tmp", "--bind", self.shared, "/mnt"]
        command += ["--ro-bind", self._fakes, "/usr/local/sbin"]
        command += ["--ro-bind-try", needs.PROGRAMS, "/opt/programs"]
        # The real poweroff and shutdown are links to systemctl.
        for name in ("systemctl", *self.hidden):
            if (real := Path("/usr/bin", name)).exists():
                cover = "/dev/null" if name in self.hidden else self._fakes / name
                command += ["--ro-bind", cover, real]
        command += ["--cap-drop", "ALL"]
        for capability in CAPABILITIES:
            command += ["--cap-add", f"CAP_{capability}"]
        command += ["--clearenv", "--setenv", "PATH", self.path]
        command += ["--setenv", "AWS_EC2_METADATA_SERVICE_ENDPOINT", f"http://{self.metadata}"]
        command += ["--setenv", "GCE_METADATA_HOST", self.metadata]
        command += ["--chdir", "/", "bash", "-c", GUARD]
        with (self.shared / "console").open("w") as console:
            streams = {"stdin": subprocess.DEVNULL, "stdout": console, "stderr": console}
            self._process = self._parent.submit(subprocess.Popen, command, **streams).result()

    def wait(self, timeout_s=90):
        return self._process.wait(timeout=timeout_s)

    def close(self):
        if self._process:
            self._process.kill()
            self._process.wait()
        self._parent.shutdown()

    def read(self, name):
        return (self.shared / name).read_text()

    @property
    def console(self):
        return self.read("console")

    @property
    def events(self):
        return [line.strip() for line in self.read("events").splitlines()]
