"""Kills a step that runs in this process, as SIGKILL would: none of its threads calls out again."""

from contextlib import contextmanager, suppress
from dataclasses import replace

from provisioner import backends
from provisioner.backends.ec2 import declaration as ec2
from provisioner.github import transport


class Killed(BaseException):
    """No handler in the product catches this."""


class Fuse:
    def __init__(self, is_due):
        self.has_blown, self._is_due = False, is_due

    def check(self):
        self.has_blown = self.has_blown or self._is_due()
        if self.has_blown:
            raise Killed


class Fused:
    """This asks the fuse before each call, and again after the call has taken effect."""

    def __init__(self, target, fuse, lock):
        self._target, self._fuse, self._lock = target, fuse, lock

    def __getattr__(self, name):
        found = getattr(self._target, name)

        def call(*arguments, **options):
            with self._lock:
                self._fuse.check()
                result = found(*arguments, **options)
                self._fuse.check()
            return result

        return (
            call
            if name
            in ("request", "find", "find_ids", "terminate", "run", "change", "write", "read")
            else found
        )

    def launch(self, offer, payload):
        sent = payload()  # This calls GitHub on other threads, so the lock must be free.
        with self._lock:
            self._fuse.check()
            machine = self._target.launch(offer, lambda: sent)
            self._fuse.check()
        return machine


@contextmanager
def kill_serve_when(sandbox, monkeypatch, is_due):
    """This needs the cloud in memory."""
    fuse, pool_for, lock = Fuse(is_due), transport._pool_for, sandbox.github.lock
    kind = replace(backends.KINDS["ec2"], open=lambda wiring: Fused(sandbox.ec2, fuse, lock))
    with monkeypatch.context() as patch, suppress(Killed):
        patch.setitem(backends.KINDS, "ec2", kind)
        patch.setattr(transport, "_pool_for", lambda url: Fused(pool_for(url), fuse, lock))
        patch.setattr(ec2, "open_store", lambda wiring: Fused(sandbox.s3, fuse, lock))
        if cluster := getattr(sandbox, "kubernetes", None):
            patch.setattr(cluster, "guard", lambda programs: Fused(programs, fuse, lock))
        yield
