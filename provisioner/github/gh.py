"""GitHub's own command, gh. It holds a person's login, and can encrypt a secret."""

import shutil
import subprocess

from provisioner.errors import ProvisionerError

_TIMEOUT_S = 60


class Gh:
    def __init__(self, server_url: str) -> None:
        self._host = server_url.partition("://")[2].partition("/")[0]
        self.is_installed = shutil.which("gh") is not None

    def token(self) -> str | None:
        """Returns the token of gh's login, if it has one."""
        if not self.is_installed:
            return None
        try:
            done = _run("auth", "token", "--hostname", self._host)
        except ProvisionerError:  # Machines can be ended without a token.
            return None
        return done.stdout.strip() if done.returncode == 0 else None

    def set_secret(self, repository: str, name: str, value: str, environment: str | None) -> None:
        # The value goes through standard input, since others can read a command line.
        where = [
            "--repo",
            f"{self._host}/{repository}",
            *(["--env", environment] if environment else []),
        ]
        done = _run("secret", "set", name, *where, given=value)
        if done.returncode:
            why = done.stderr.strip().partition("\n")[0].rstrip(".")
            raise ProvisionerError(
                f"gh could not store the secret {name}: {why}.",
                "Run 'gh auth login' as an admin of the repository.",
            )


def _run(*arguments: str, given: str = "") -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(
            ["gh", *arguments],
            input=given,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_S,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ProvisionerError(
            f"gh failed: {error}.", "Check that 'gh auth status' works."
        ) from None
