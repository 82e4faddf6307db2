"""Real sshd as a gateway and two hosts, and a real one-node Slurm, for a user who is not root.

The user exists only in the daemons' own mount namespaces, and each daemon has a process namespace
that ends with it.
"""

import itertools
import os
import shlex
import shutil
import socket
import stat
import subprocess
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from provisioner.sandbox import shapes
from provisioner.sandbox.service import Answer, Service
from tests.rig import needs
from tests.rig.steps import until
from tests.rig.vm import RUNS_A_JOB, archive

UID = 54321
HOST, CLUSTER = {"ssh-host": "login"}, {"slurm-host": "login"}
SLURM = """
ClusterName=t
SlurmctldHost=localhost
SlurmctldPort={ports[0]}
SlurmUser=root
AuthInfo=socket={top}/munge.sock
StateSaveLocation={top}/state
SlurmdSpoolDir={top}/spool/%n
SlurmctldPidFile={top}/c.pid
SlurmdPidFile={top}/%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=250
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
GresTypes=gpu
NodeName=DEFAULT CPUs=8 RealMemory=8000
NodeName=n1 NodeAddr=127.0.0.1 Port={ports[1]} Gres=gpu:l4:2,gpu:a100-40gb:1,gpu:a100-80gb:1
NodeName=n2 NodeAddr=127.0.0.1 Port={ports[2]} Gres=gpu:l4:2,gpu:a100-40gb:1,gpu:a100-80gb:1
PartitionName=a Nodes=n1 Default=YES PriorityTier=2
PartitionName=b Nodes=n1 State=DOWN
PartitionName=short Nodes=n1 MaxTime=4:00:00 PriorityTier=2
PartitionName=scavenge Nodes=n1 PriorityTier=1
PartitionName=pair Nodes=n[1-2] PriorityTier=2
"""
GRES = """
Name=gpu Type=l4 File={top}/g[0-1]
Name=gpu Type=a100-40gb File={top}/g2
Name=gpu Type=a100-80gb File={top}/g3
"""
# As at most sites, only a login shell knows where Slurm is, or has "module".
PROFILE = """
echo 'Welcome to the cluster. Maintenance is on Tuesday.'
export SLURM_CONF={top}/slurm.conf
module() {{ export LOADED_MODULE=$2 PATH=$HOME/modules/$2:$PATH; }}
"""
SSHD = """
ListenAddress 127.0.0.1:{port}
HostKey {top}/{name}-host
AuthorizedKeysFile {top}/{key}.pub
PidFile none
StrictModes no
UsePAM no
KexAlgorithms curve25519-sha256
LogLevel VERBOSE
"""
# Reports each call of leases.sh to the tap, before and after. With no answer, the call is lost.
SHIM = """#!/bin/bash
[[ ${{*: -1}} == 'bash -s' ]] || exec {ssh} "$@"
tell() {{
  exec 3<>/dev/tcp/127.0.0.1/{port} && printf 'GET /%s HTTP/1.0\\r\\n\\r\\n' "$1" >&3 &&
    read -r _ <&3 && exec 3<&- || exit 255
}}
script=$(cat)
[[ $script =~ .*$'\\n'do_([a-z_]+)[[:space:]] ]] && call=${{BASH_REMATCH[1]}}
tell "$call"
{ssh} "$@" <<<"$script" >{top}/reply.$$
status=$?
tell "$call:done"
cat {top}/reply.$$
exit $status
"""
# Comes online, and then waits for the file that stands for a job.
RUNNER = """
tell() {{ curl -fs --data-binary @- {url}/$1 <<<"$settings"; }}
settings=$(<.runner)
trap 'tell offline' EXIT
tell online
until [[ -e ~/job ]]; do sleep 0.1; done
""" + RUNS_A_JOB.replace("/mnt/events", "~/events").format(job=". ~/job")


# The kernel may hand out one free port twice, so each worker counts through a range of its own.
# The ranges lie below the ports that the kernel chooses, in a namespace that only the tests use.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORTS = itertools.count(10000 + 2000 * _WORKER)


def free_port():
    return next(_PORTS)


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


class Cluster(ExitStack):
    def __enter__(self):
        needs.loopback_only()
        needs.real_root()
        for name in ("ssh", "sshd", "rsync", "munged", "slurmctld", "slurmd", "sbatch", "mount"):
            needs.program(name)
        # Slurm cannot resolve localhost with only one address.
        subprocess.run(["ip", "addr", "add", "127.0.0.2/8", "dev", "lo"], capture_output=True)
        top = self.top = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        top.chmod(0o755)
        self.home = top / "home"
        own = {"passwd": f"ci:*:{UID}:{UID}::{self.home}:/bin/bash\n", "group": f"ci:x:{UID}:\n"}
        for name, line in own.items():
            (top / name).write_text(line + Path("/etc", name).read_text())
        for name in ("key", "gateway-key", "gateway-host", "one-host", "two-host"):
            subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", top / name], check=True)
        self._slurm_is_up = False
        return self

    def daemon(self, stack, name, *command):
        binds = "; ".join(f"mount --bind {self.top}/{n} /etc/{n}" for n in ("passwd", "group"))
        script = f'{binds}; mount -t tmpfs - /run; mkdir -m 755 /run/sshd; "$@"'
        isolated = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with (self.top / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                [*isolated, "bash", "-ec", script, "-", needs.program(command[0]), *command[1:]],
                env={"PATH": "/usr/sbin:/usr/bin", "SLURM_CONF": f"{self.top}/slurm.conf"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        stack.callback(process.wait)
        stack.callback(process.kill)
        return process

    def start_slurm(self):
        if self._slurm_is_up:
            return
        top, ports = self.top, (free_port(), free_port(), free_port())
        (top / "slurm.conf").write_text(SLURM.format(top=top, ports=ports))
        (top / "gres.conf").write_text(GRES.format(top=top))
        for number in range(4):
            os.mknod(top / f"g{number}", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        for name in ("state", "spool", "spool/n1", "spool/n2"):
            (top / name).mkdir()
        subprocess.run([needs.program("mungekey"), "-ck", top / "munge.key"], check=True)
        files = {"key-file": "key", "socket": "sock", "pid-file": "pid", "seed-file": "seed"}
        self.daemon(
            self, "munged", "munged", "-Ff", *(f"--{k}={top}/munge.{v}" for k, v in files.items())
        )
        until((top / "munge.sock").exists)
        self.daemon(self, "slurmctld", "slurmctld", "-D")
        until(lambda: is_listening(ports[0]))
        for node in ("n1", "n2"):
            self.daemon(self, f"slurmd-{node}", "slurmd", "-D", "-N", node)
        until(lambda: self.slurm("sinfo", "-hp", "pair", "-o", "%T") == "idle\n")
        self._slurm_is_up = True

    def slurm(self, *command):
        env = {"PATH": "/usr/bin", "SLURM_CONF": f"{self.top}/slurm.conf"}
        return subprocess.run(command, env=env, cwd=self.top, capture_output=True, text=True).stdout

    def jobs(self, form="%j", *more):
        """Returns the jobs that hold, or wait for, an allocation."""
        listed = self._slurm_is_up and self.slurm("squeue", "-ho", form, "-t", "PD,R,CF", *more)
        return (listed or "").splitlines()


class Tap(Service):
    def identify(self, call):
        return call.path[1:]

    def serve(self, call):
        return Answer(200)


def let_runners_come_online(github):
    """The stand-in for the runner program tells GitHub's stand-in when it begins and ends."""

    def note(call, proceed):
        assert call.path in ("/online", "/offline")
        if runner := github.runners.get(shapes.runner_id_in(call.body.decode())):
            runner.online = call.path == "/online"
        return Answer(200)

    github.fault("unknown", note, times=None)


class Site(ExitStack):
    """These are one test's servers: two hosts, and a login that reaches the first by a gateway."""

    def __init__(self, cluster, sandbox):
        super().__init__()
        self.cluster, self.top, self.home, self._sandbox = (
            cluster,
            cluster.top,
            cluster.home,
            sandbox,
        )

    def __enter__(self):
        top, self.ports = self.top, {name: free_port() for name in ("gateway", "one", "two")}
        self.temp = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        self.home.mkdir()
        os.chown(self.home, UID, UID)
        (self.home / ".profile").write_text(PROFILE.format(top=top))
        self.callback(shutil.rmtree, self.home, ignore_errors=True)
        self.callback(self._tidy)
        for name in self.ports:
            self.serve(name)
        self.tap = Tap(self._sandbox.clock, threading.RLock(), lambda: None)
        self.callback(self.tap.close)
        (top / "bin").mkdir(exist_ok=True)
        (top / "bin/ssh").write_text(
            SHIM.format(ssh=needs.program("ssh"), port=self.tap.url.rpartition(":")[2], top=top)
        )
        (top / "bin/ssh").chmod(0o755)
        os.environ["PATH"] = f"{top}/bin:{os.environ['PATH']}"  # The sandbox restores the variable.
        self._sandbox.github.archives["x64"] = archive(RUNNER.format(url=self._sandbox.github.url))
        let_runners_come_online(self._sandbox.github)
        self.env = {"RUNNER_TEMP": str(self.temp)}
        self.inputs = {
            "ssh-config": self.config(),
            "ssh-key": (top / "key").read_text(),
            "ssh-gateway-key": (top / "gateway-key").read_text(),
            "ssh-known-hosts": self.known_hosts(),
        }
        until(lambda: all(map(is_listening, self.ports.values())))
        return self

    def serve(self, name):
        key = "gateway-key" if name == "gateway" else "key"
        config = self.top / f"{name}.conf"
        config.write_text(SSHD.format(top=self.top, port=self.ports[name], name=name, key=key))
        setattr(self, name, self.cluster.daemon(self, name, "sshd", "-D", "-e", "-f", config))

    def config(self, hop="ProxyJump gateway"):
        ports = self.ports | {"login": self.ports["one"]}
        blocks = [f"Host {name}\n  Port {port}\n" for name, port in ports.items()]
        return "".join(blocks) + f"  {hop}\nHost *\n  HostName 127.0.0.1\n  User ci\n"

    def known_hosts(self, **instead):
        keys = {name: instead.get(name, name) for name in self.ports}
        return "".join(
            f"[127.0.0.1]:{self.ports[name]} {(self.top / f'{key}-host.pub').read_text()}"
            for name, key in keys.items()
            if key
        )

    def logins(self, name):
        return (self.top / f"{name}.log").read_text().count("Accepted publickey")

    def give_job(self, script=""):
        (self.temp / "job").write_text(script)
        shutil.move(self.temp / "job", self.home / "job")

    def with_gpus(self, listed, libcuda):
        """Returns a pre-runner script that puts stand-ins for the GPU tools in reach."""
        tools = self.home / "tools"
        tools.mkdir(exist_ok=True)
        (tools / "nvidia-smi").write_text(f"#!/bin/sh\nprintf %s {shlex.quote(listed)}\n")
        (tools / "nvidia-smi").chmod(0o755)
        libcuda(tools / "libcuda.so.1")
        return f"export PATH={tools}:$PATH LD_LIBRARY_PATH={tools} GPU_TRIES=1"

    def processes(self):
        """Returns the user's processes, apart from SSH sessions and what they run for us."""
        found = []
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                command = (folder / "cmdline").read_text().replace("\0", " ")
                ours = folder.stat().st_uid == UID and (folder / "cwd").readlink().is_relative_to(
                    self.top
                )
                if ours and command and (folder / "cwd").readlink() != self.home:
                    found.append(command)
        return found

    def leftovers(self):
        files = [path.name for path in self.home.rglob("provisioner-*")]
        return sorted({*files, *self.cluster.jobs(), *self.processes()})

    def _tidy(self):
        if ids := self.cluster.jobs("%i"):
            self.cluster.slurm("scancel", *ids)
        if (self.top / "slurm.conf").exists():
            until(lambda: not self.cluster.slurm("squeue", "-h"))
        for port in self.ports.values():
            for claim in Path("/tmp").glob(f"provisioner-host-*-{port}*.lock"):
                claim.unlink()
