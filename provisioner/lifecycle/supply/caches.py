"""Decides what each machine may do with its entry's cache, and gets it a session for just that."""

import hashlib
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from provisioner.backends import kind_of
from provisioner.boot.cache import EMPTY_SET, SAVES_FOLDER
from provisioner.boot.programs import PROGRAMS, RESTIC
from provisioner.errors import InputError, ProvisionerError
from provisioner.github.downloads import Archives
from provisioner.lifecycle.context import Context
from provisioner.model import Offer, Request, Source
from provisioner.model.cache import WRITING_EVENTS, CachedFolder, CacheGrant, Writer
from provisioner.model.store import CACHE_FOLDER

# Nothing can be removed from a set safely, so each is written for this long, and then expires.
_FORTNIGHT_S = 14 * 86400
# The machines of a matrix share one look at the store, even one that failed.
_FRESH_S = 20


def has_a_cache(source: Source) -> bool:
    """On a host or Slurm, the home folder stays anyway."""
    return bool(source.cache) and not kind_of(source.place).runs_as_login


def refuse_without_the_means(context: Context, requests: Sequence[Request]) -> None:
    cached = next((r for r in requests if any(map(has_a_cache, r.sources))), None)
    if cached is None:
        return
    subject = f"'cache' is set for {cached.name!r}, and"
    if not context.settings.store:
        raise InputError(
            f"{subject} needs {context.settings.front_end.name_of('store')}, which is not set.",
            "Set it to the bucket that 'provisioner init' makes, as s3://BUCKET.",
        )
    if not context.store().can_lend:
        raise InputError(
            f"{subject} needs an AWS role, whose sessions keep each machine to its own cache.",
            context.settings.front_end.choose(
                action="Set 'aws-role' to the role that 'provisioner init' makes.",
                command="Only a workflow can assume that role. Use entries without 'cache' here.",
            ),
        )


class Caches:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._recent: dict[object, tuple[float, CacheGrant | None]] = {}
        self._default_branch: str | None = None

    def grant(self, request: Request, offer: Offer) -> CacheGrant | None:
        """Returns None if the machine is to have no cache. No trouble with it fails a launch."""
        if not has_a_cache(offer.source):
            return None
        with self._lock:
            now, writer = self._context.clock.now(), self._writer(request)
            entry = request.entry_name(self._context.settings.run)
            key = (entry, writer, offer.source.cache, offer.architecture, offer.lifetime_s)
            self._recent = {k: v for k, v in self._recent.items() if now - v[0] < _FRESH_S}
            if key not in self._recent:
                try:
                    grant: CacheGrant | None = self._new_grant(entry, writer, offer)
                except ProvisionerError as error:
                    self._context.log.warn(f"{request.name} starts with no cache. {error}")
                    grant = None
                self._recent[key] = self._context.clock.now(), grant
            grant = self._recent[key][1]
        # The last third of the boot's time is left for the runner to come online.
        return grant and replace(grant, restore_by=now + offer.boot_s * 2 / 3)

    def grant_with_program(
        self, request: Request, offer: Offer, archives: Archives
    ) -> tuple[CacheGrant | None, list[Path]]:
        """A pod's image may have nothing with which to fetch or unpack restic, so it is sent."""
        grant = self.grant(request, offer)
        if grant and any(folder.read_from or folder.write_to for folder in grant.folders):
            try:
                return grant, [archives.unpacked(PROGRAMS[RESTIC][offer.architecture], RESTIC)]
            except ProvisionerError as error:
                self._context.log.warn(f"{request.name} starts with no cache. {error}")
                return None, []
        return grant, []

    def _new_grant(self, entry: str, writer: Writer | None, offer: Offer) -> CacheGrant:
        store, fortnight = self._context.store(), int(self._context.clock.now() // _FORTNIGHT_S)
        home = f"{CACHE_FOLDER}/{self._context.settings.repository.lower()}/{entry}"
        folders = []
        for path in offer.source.cache:
            name = hashlib.sha256(f"{offer.architecture} {path}".encode()).hexdigest()[:12]
            # A writer never reads the set before, or else nothing in a cache would ever expire.
            sets = [f"{fortnight - age}/{name}" for age in range(1 if writer else 2)]
            saved = next((s for s in sets if store.keys_in(f"{home}/{s}/{SAVES_FOLDER}", 1)), "")
            if writer and not saved:
                for key, data in EMPTY_SET.items():
                    store.write(f"{home}/{sets[0]}/{key}", data)
            folders.append(
                CachedFolder(path=path, read_from=saved, write_to=sets[0] if writer else "")
            )
        if writer:
            loan = store.lend(home, str(fortnight), offer.lifetime_s)
        else:
            loan = store.lend(home, "", 2 * offer.boot_s)
        return CacheGrant(loan=loan, folders=tuple(folders), writer=writer, restore_by=0)

    def _writer(self, request: Request) -> Writer | None:
        settings, job = self._context.settings, request.job
        if job:
            # With a plain label, GitHub would hand the runner any other run's job.
            ref = f"refs/heads/{job.own_branch}" if job.own_branch and job.has_run_id else ""
        else:
            ref = settings.ref if settings.event in WRITING_EVENTS else ""
        if not ref:
            return None
        self._default_branch = self._default_branch or self._context.github.default_branch()
        if self._default_branch is None:
            self._context.log.warn("GitHub did not name the default branch, so no cache is saved.")
        elif ref == f"refs/heads/{self._default_branch}":
            return Writer(run_id=(job.run if job else settings.run).id, ref=ref)
        return None
