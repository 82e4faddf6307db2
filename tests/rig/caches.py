"""What the tests of the cache share."""

import bz2
import hashlib
import re
import subprocess
from functools import cache
from pathlib import Path

from provisioner.boot.programs import PROGRAMS
from provisioner.boot.render import script_text
from provisioner.model import Download
from provisioner.sandbox.seats import setting_in
from provisioner.sandbox.service import Answer
from tests.rig import needs
from tests.rig.steps import google

ON_MAIN = {"GITHUB_EVENT_NAME": "push", "GITHUB_REF": "refs/heads/main"}
IN_A_PULL = {"GITHUB_EVENT_NAME": "pull_request", "GITHUB_REF": "refs/pull/7/merge"}


@cache
def packed_restic():
    return bz2.compress(Path(needs.program("restic")).read_bytes(), 1)


def publish(sandbox, monkeypatch, program, file_name, data):
    """Serves the data on loopback, and pins the program to that."""
    path = f"/_archive/published/{file_name}"
    sandbox.github.fault(
        "archive", lambda *_: Answer(200, data), times=None, when=lambda call: call.path == path
    )
    build = Download(url=sandbox.github.url + path, sha256=hashlib.sha256(data).hexdigest())
    monkeypatch.setitem(PROGRAMS, program, {"x64": build, "arm64": build})


def whole_script(sandbox, machine):
    if "BOOT_LINK" in machine.script:
        return sandbox.s3.read(setting_in(machine.script, "BOOT_LINK"))
    return machine.script


def cache_settings(sandbox, machine):
    """Returns the text that a machine's cache.sh would read, which is empty if it has no cache."""
    line = re.search("(?m)^WORK_SETTINGS=.*", whole_script(sandbox, machine))[0]
    script = f'{line}\neval "$WORK_SETTINGS"; printf %s "$CACHE_SETTINGS"'
    return subprocess.run(["bash"], input=script, capture_output=True, text=True).stdout


class CacheMachine:
    """This runs only cache.sh, with the settings of a new machine and a home folder of its own."""

    def __init__(self, steps, folder, env=ON_MAIN, **changed):
        steps.started(google(cache=True), env=env)
        settings = cache_settings(steps.sandbox, steps.sandbox.gce.vms[-1])
        steps.stop(google())
        self.home, self._own = folder / "home", folder / "own"
        self.cache = self.home / ".cache"
        self._own.mkdir(parents=True)
        self.home.mkdir()
        (self._own / "restic").symlink_to(needs.program("restic"))
        (self._own / "cache.sh").write_text(script_text("programs.sh") + script_text("cache.sh"))
        given = {"HOME": self.home, "STATE": self._own, "RUNNER_DIR": self._own} | changed
        lines = "".join(f"{name}={value}\n" for name, value in given.items())
        (self._own / "settings").write_text(f"{settings}PATH=/usr/bin\n{lines}")

    def run(self, *words):
        """Returns the warnings."""
        command = ["bash", self._own / "cache.sh", *words]
        return subprocess.run(command, env={}, capture_output=True, text=True).stdout

    def restore(self):
        return self.run("restore")

    def save(self):
        return self.run("end", "1")

    @property
    def notes(self):
        return (self._own / "notes-1").read_text()
