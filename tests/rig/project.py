"""A user's clone, and the variables of the terminal in which they run init."""

import json
import subprocess

import yaml
from click.testing import CliRunner

from provisioner.app.cli import main
from tests.rig import needs

ACTION = f"acme/provisioner@{'a' * 40}"
G_ON_DEMAND, G_SPOT = "L-DB2E81BA", "L-3819A6DF"
CHANGES = ("CreateStack", "UpdateStack", "DeleteStack", "RequestServiceQuotaIncrease")


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=t", "-c", "user.email=t@t.test", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit_all(folder):
    git(folder, "add", ".")
    git(folder, "commit", "--no-gpg-sign", "-m", "all")
    return git(folder, "rev-parse", "HEAD")


class Project:
    def __init__(self, sandbox, folder):
        self.sandbox, self.root, self.home = sandbox, folder / "kernels", folder / "home"
        self._programs = folder / "programs"
        for made in (self.root, self.home, self._programs):
            made.mkdir()
        git(self.root, "init", "--initial-branch=main")
        git(self.root, "remote", "add", "origin", "git@github.com:acme/kernels.git")
        for name in ("git", "setsid"):
            (self._programs / name).symlink_to(needs.program(name))
        sandbox.github.files["acme/provisioner", "action.yml", "a" * 40] = b"name: provisioner"
        self.env = {
            **dict.fromkeys(
                ("GITHUB_REPOSITORY", "GITHUB_RUN_ID", "RUNNER_PAT", "XDG_CONFIG_HOME")
            ),
            "AWS_ACCESS_KEY_ID": "a",
            "AWS_SECRET_ACCESS_KEY": "b",
            "GH_TOKEN": sandbox.github.login,
            "HOME": str(self.home),
            "PATH": str(self._programs),
        }

    def log_in_with_gh(self):
        """Installs the real gh. It speaks plain HTTP to this one host, here through a proxy."""
        needs.loopback_only()
        (self._programs / "gh").symlink_to(needs.program("gh"))
        login = {"user": "admin", "oauth_token": self.sandbox.github.login}
        (self.home / ".config/gh").mkdir(parents=True)
        (self.home / ".config/gh/hosts.yml").write_text(json.dumps({"github.localhost": login}))
        self.env |= {
            "GH_TOKEN": None,
            "GH_NO_UPDATE_NOTIFIER": "1",
            "DO_NOT_TRACK": "1",
            "GITHUB_SERVER_URL": "http://github.localhost",
            "http_proxy": self.sandbox.github.url,
            "no_proxy": "127.0.0.1",
        }

    def init(self, *flags, action=ACTION):
        arguments = ["init", *(["--action", action] if action else []), *flags]
        result = CliRunner(env=self.env).invoke(main, arguments, catch_exceptions=False)
        assert "This is a bug" not in result.output, result.output
        for secret in (self.sandbox.github.login, self.sandbox.github.token):
            assert secret not in result.output + str(self.files)
        return result

    def set_up(self, *flags, **options):
        result = self.init("--yes", *flags, **options)
        assert result.exit_code == 0, result.output
        return result

    @property
    def files(self):
        found = (path for path in (self.root / ".github").rglob("*") if path.is_file())
        return {path.name: path.read_text() for path in found}

    def write(self, name, text):
        path = self.root / ".github" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def parsed(self, name):
        return yaml.safe_load(self.files[name])

    @property
    def stack(self):
        [stack] = self.sandbox.ec2.account.stacks.stacks.values()
        return stack

    @property
    def changes(self):
        """Returns every call that changed a service. A registration token changes nothing."""
        github = (call.operation for call in self.sandbox.github.log if call.method != "GET")
        aws = (call.operation for call in self.sandbox.ec2.log if call.operation in CHANGES)
        return [*aws, *(name for name in github if name != "registration_token")]
