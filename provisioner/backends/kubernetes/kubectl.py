"""Runs kubectl, which brings every cloud's login plugin, and makes its complaints our errors."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from provisioner.backends.kubernetes.login import KubernetesSettings
from provisioner.backends.kubernetes.overlay import typed
from provisioner.backends.kubernetes.source import context_and_namespace
from provisioner.backends.remote.children import Children, Stream
from provisioner.backends.remote.transport import Done, last_error_line
from provisioner.errors import (
    Denied,
    Forbidden,
    InputError,
    NoAnswer,
    NoLogin,
    ProvisionerError,
    Rejected,
    Throttled,
    Unreachable,
)
from provisioner.model import Place
from provisioner.runtime.foreground import run_in_the_foreground

_ANSWER = re.compile(r"Error from server \((\w+)\): (.*)")
_INVALID = re.compile(r'The \w+ (?:"[^"]*" )?is invalid.*')
_DEFINITE = ("NotFound", "AlreadyExists", "BadRequest", "Forbidden", "Invalid")
_NO_CONNECTION = re.compile(r"dial tcp|connection to the server \S+ was refused|TLS handshake")
_BAD_LOGIN = re.compile(r"must be logged in|\(Unauthorized\)|x509:|error loading config|tls: ")
# kubectl's own log, which repeats its error at length.
_NOISE = re.compile(rb"(?m)^[EIW][0-9]{4} .*\n|^Warning: .*\n")
_EXIT = re.compile(rb"command terminated with exit code [0-9]+\n?\Z")


class NoCluster(InputError, NoLogin):
    """There is no kubectl, or no kubeconfig at all."""


class Kubectl:
    def __init__(self, settings: KubernetesSettings) -> None:
        self._settings = settings
        self._children = Children()
        self._lock = threading.Lock()
        self._contexts: dict[str, list[str]] = {}  # These are the flags that choose each.
        self._program = ""

    def call(
        self,
        place: Place,
        words: Sequence[str],
        given: bytes | IO[bytes] = b"",
        *,
        timeout_s: float | None = 30,
        output: Stream = subprocess.PIPE,
    ) -> Done:
        """Raises if kubectl fails, but not if a command fails that it has run in a pod."""
        command = [*self.command_for(place), *words]
        done = self._children.run(command, given, timeout_s, output=output)
        if done is None:
            raise NoAnswer(f"The cluster of {place} did not answer within {timeout_s} s.")
        if done.returncode and not (words[0] == "exec" and _EXIT.search(done.stderr)):
            raise self._error(place, last_error_line(_NOISE.sub(b"", done.stderr)[:380]))
        done.stderr = _EXIT.sub(b"", done.stderr)
        return done

    def attach(self, place: Place, words: Sequence[str]) -> int:
        return run_in_the_foreground([*self.command_for(place), *words], self._children.variables)

    def command_for(self, place: Place) -> list[str]:
        """Raises InputError if there is no kubectl or no such context. It calls no cluster."""
        context, namespace = context_and_namespace(place)
        with self._lock:
            if not self._program:
                self._prepare()
            if context not in self._contexts:
                self._contexts[context] = self._choose(context)
            return [self._program, *self._contexts[context], f"--namespace={namespace}"]

    def close(self) -> None:
        self._children.close()

    def _prepare(self) -> None:
        if not (program := shutil.which("kubectl")):
            raise NoCluster(
                "'k8s-namespace' needs kubectl, and this computer has none on its PATH.",
                "Install it, or use a runner that has it, such as ubuntu-latest.",
            )
        self._children.variables = self._settings.variables
        if self._settings.config:
            try:
                folder = Path(tempfile.mkdtemp(prefix="kube-", dir=self._settings.temp_dir))
                self._children.remove_when_we_end(folder)
                (folder / "config").touch(0o600)
                (folder / "config").write_text(
                    json.dumps(typed(self._settings.config, has_numbers=False))
                )
            except OSError as error:
                raise ProvisionerError(
                    f"The kubeconfig cannot be written to the temp folder: {error.strerror}.",
                    "Check RUNNER_TEMP.",
                ) from None
            self._children.variables = {"KUBECONFIG": os.fspath(folder / "config")}
        self._program = program

    def _choose(self, context: str) -> list[str]:
        """The current context is fixed now, so that a later change of it cannot move a teardown."""
        names = "{.current-context}{range .contexts[*]}{'\\n'}{.name}{end}"
        command = [self._program, "config", "view", f"--output=jsonpath={names}"]
        config = self._settings.front_end.name_of("kubeconfig")
        done = self._children.run(command, b"", 30)
        if done is None or done.returncode:
            said = last_error_line(done.stderr if done else b"no answer")
            raise InputError(f"kubectl cannot read its kubeconfig ({said}).", f"Correct {config}.")
        current, *known = done.stdout.decode(errors="replace").split("\n")
        chosen = context or current or (known[0] if len(known) == 1 else "")
        if chosen in known:
            return [f"--context={chosen}"]
        if known:
            problem = f"no context {chosen!r}" if chosen else "no current context"
            raise InputError(
                f"The kubeconfig has {problem}.",
                f"Set 'k8s-context' to one of: {', '.join(known)}.",
            )
        if not context and "KUBERNETES_SERVICE_HOST" in self._settings.variables:
            return []  # In a pod, kubectl logs in as that pod's service account.
        raise NoCluster(
            "'k8s-namespace' needs a login to a cluster, and kubectl has no kubeconfig.",
            f"Set {config}, or log in first as docs/kubernetes.md shows.",
        )

    def _error(self, place: Place, said: str) -> ProvisionerError:
        answer = _ANSWER.search(said)
        code, detail = (
            answer.groups() if answer else ("Invalid" * bool(_INVALID.search(said)), said)
        )
        if code == "Forbidden" and re.search(r"cannot \w+ resource", detail):
            return Forbidden(
                f"The cluster denied a call in {place}: {detail}.",
                "Check 'k8s-namespace', and bind the Role of iam/kubernetes-role.yml there.",
            )
        if code in _DEFINITE:
            return Rejected(code, detail)
        if "doesn't have a resource type" in said:
            return Rejected("NotFound", said)
        if code == "TooManyRequests":
            return Throttled(f"The cluster of {place} is throttling us.")
        if _NO_CONNECTION.search(said):
            return Unreachable(f"The cluster of {place} cannot be reached ({said}).")
        # A plugin that ran and failed may only have met an outage, so that is tried again.
        if _BAD_LOGIN.search(said) or re.search(r"executable \S+ not found", said):
            config = self._settings.front_end.name_of("kubeconfig")
            return Denied(
                f"kubectl could not log in to the cluster of {place} ({said}).",
                f"Check {config}, its login plugin, and whether its token has expired.",
            )
        return NoAnswer(f"The cluster of {place} gave no usable answer ({said}).")
