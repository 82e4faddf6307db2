"""Registrations with GitHub, and the boot script that carries one to a machine."""

import random
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path

from provisioner.backends import kind_of
from provisioner.boot.render import Enrolment, Seating, boot_script, runner_handover
from provisioner.errors import Denied, NoAnswer, ProvisionerError, Throttled
from provisioner.github.client import NameTaken
from provisioner.github.downloads import Archives, find_downloads
from provisioner.github.groups import check_group
from provisioner.github.runner_files import secrets_in
from provisioner.github.runner_program import RunnerProgram
from provisioner.github.transport import MANY_TRIES, ONE_TRY
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.supply.caches import Caches
from provisioner.lifecycle.supply.claim import Claim
from provisioner.lifecycle.supply.ledger import Ledger
from provisioner.lifecycle.supply.mailboxes import check_the_store, has_a_mailbox, mailbox_link
from provisioner.lifecycle.supply.slot import MOST_BAD_MACHINES
from provisioner.lifecycle.supply.user_data import with_what_fits
from provisioner.model import Downloads, Market, Offer, Payload, Request
from provisioner.model.lease import MANUAL, Lease, Share, lease_name, stored_regions
from provisioner.model.remote import Handover
from provisioner.runtime.retry import retrying

# GitHub does not say how long an unused config lasts, and some have gone within minutes.
FRESH_S = 300
_DOWNLOADS_LAST_S = 3600
# A shared machine's later runners have random numbers, so that processes need not agree on them.
_LATER_NUMBERS = range(100_000, 1_000_000)


@dataclass(frozen=True)
class Registration:
    claim: Claim
    labels: tuple[str, ...]
    enrolment: Enrolment
    minted_at: float

    @property
    def machine_name(self) -> str:
        return lease_name(self.claim.name)


class Registrar:
    def __init__(self, context: Context, ledger: Ledger, requests: Sequence[Request]) -> None:
        self._context = context
        self._ledger = ledger
        self._downloads: Downloads = {}
        self._read_at = 0.0
        self._group = ""
        self._program = RunnerProgram(context.github)
        self._archives = Archives(context.github)
        self._caches = Caches(context)
        self.work_for(requests)

    def work_for(self, requests: Sequence[Request]) -> None:
        self._requests = requests
        self._grace_s = _longest_wait_s(requests, [])
        places = {source.place for request in requests for source in request.sources}
        self._regions = stored_regions(place for place in places if kind_of(place).has_regions)

    def allow_for(self, offers: Sequence[Offer]) -> None:
        """Lengthens the idle grace if the types that were chosen for a GPU are slow to boot."""
        self._grace_s = _longest_wait_s(self._requests, offers)

    def prepare(self) -> None:
        github, log = self._context.github, self._context.log
        self._group = check_group(github, log.warn) or ""
        self._read_downloads()
        check_the_store(self._context, self._requests)
        if not all(request.one_job for request in self._requests):
            log.waiting("Fetching the runner program")
            self._program.fetch(self._downloads)

    def close(self) -> None:
        self._program.close()
        self._archives.close()

    def archive(self, architecture: str) -> Path | None:
        """Returns the runner program as a file on this computer, if GitHub lists a download."""
        self._renew_downloads()
        download = self._downloads.get(architecture)
        return self._archives.file_of(download) if download else None

    def confirm(self, kept: Registration) -> None:
        """Checks the kept registrations, since GitHub can drop an unused one within minutes."""
        claim = kept.claim
        if claim.wanted and claim.runner_id is not None and self._is_fresh(kept.minted_at):
            try:
                runner = self._context.github.runner(claim.name, claim.runner_id, ONE_TRY)
            except ProvisionerError:
                runner = None
            if runner is None:
                claim.give_up()

    def registration_for(
        self, request: Request, offer: Offer, kept: Registration | None
    ) -> Registration:
        """Returns the registration kept from a refused offer if it suits, or else a new one."""
        labels, number = _labels(request, offer), "-1" * has_a_mailbox(offer.source)
        if kept is not None:
            fresh = self._is_fresh(kept.minted_at)
            is_alike = kept.labels == labels and kept.claim.name == kept.machine_name + number
            if fresh and kept.claim.wanted and is_alike:
                return kept
            kept.claim.give_up()
        run = self._context.settings.run
        return self._register(request, labels, lambda: request.new_runner_name(run) + number)

    def register_beside(self, request: Request, offer: Offer, machine_name: str) -> Registration:
        """Registers one more runner for a shared machine, which was launched from the offer."""
        return self._register(
            request,
            _labels(request, offer),
            lambda: f"{machine_name}-{random.choice(_LATER_NUMBERS)}",
        )

    def payload(self, request: Request, offer: Offer, registration: Registration) -> Payload:
        lease = self._lease(request, offer, registration)
        is_spot = offer.market is Market.SPOT and offer.source.provider is not None
        seating = self._seating(offer, lease.runner) if has_a_mailbox(offer.source) else None
        if seating:
            until = datetime.fromtimestamp(int(seating.open_until), timezone.utc)
            lease = replace(
                lease, share=Share(seats=seating.seats, scope=request.scope, open_until=until)
            )
        limits = replace(offer.source.limits, lifetime_s=offer.lifetime_s)
        cache = self._caches.grant(request, offer)

        def render(without: frozenset[str]) -> str:
            return boot_script(
                replace(offer.source, limits=limits),
                registration.enrolment,
                self._downloads,
                machine_type=offer.machine_type,
                deadline=lease.expires.timestamp(),
                grace_s=self._idle_grace_s(request),
                spot=is_spot,
                without=without,
                seating=seating,
                cache=cache,
            )

        script = with_what_fits(self._context, offer, lease, render, spot=is_spot)
        return Payload(lease=lease, script=script, token=uuid.uuid4().hex)

    def handover(self, request: Request, offer: Offer, registration: Registration) -> Handover:
        lease, enrolment = self._lease(request, offer, registration), registration.enrolment
        cache, restic = self._caches.grant_with_program(request, offer, self._archives)
        handover = runner_handover(
            offer.source, lease, enrolment, self._downloads, self._idle_grace_s(request), cache
        )
        return replace(handover, programs=restic)

    def _seating(self, offer: Offer, name: str) -> Seating:
        """A machine takes jobs in the first half of its life, so that the last is not cut short."""
        now, open_s = self._context.clock.now(), offer.lifetime_s // 2
        link = mailbox_link(self._context, offer, name, open_s)
        return Seating(
            name=name,
            seats=offer.room_for_jobs,
            gpu=offer.gpu_of_a_job,
            mailbox=link,
            open_until=min(now + open_s, link.expires_at),
        )

    def _idle_grace_s(self, request: Request) -> int:
        # A served runner's job is queued already, and waits for no other runner.
        return 0 if request.job else self._grace_s

    def _lease(self, request: Request, offer: Offer, registration: Registration) -> Lease:
        """Returns the machine's lease, and makes sure that the downloads suit this offer."""
        self._renew_downloads()
        if offer.architecture not in self._downloads:
            self._context.log.warn(
                f"GitHub lists no {offer.architecture} runner download with a checksum, so the "
                "boot will fail unless the image has the runner in /opt/actions-runner."
            )
        lease = self._context.new_lease(
            label=request.label,
            runner=registration.machine_name,
            lasts_s=offer.lifetime_s,
            one_job=request.one_job,
            regions=self._regions,
        )
        lease = replace(lease, hold_s=offer.source.limits.hold_s)
        # A cloud's bill can be grouped by this, but on a cluster everyone could read it.
        if kind_of(offer.place).lease_is_public:
            return lease
        workflow = request.job.workflow if request.job else self._context.settings.workflow
        return replace(lease, workflow="".join(filter(str.isprintable, workflow))[:256])

    def _is_fresh(self, since: float) -> bool:
        return self._context.clock.now() - since < FRESH_S

    def _renew_downloads(self) -> None:
        # Enterprise Server's download tokens expire, and a long wait can outlast a release.
        has_tokens = any(download.token for download in self._downloads.values())
        if self._context.clock.now() - self._read_at >= (
            FRESH_S if has_tokens else _DOWNLOADS_LAST_S
        ):
            self._read_downloads()

    def _read_downloads(self) -> None:
        self._read_at = self._context.clock.now()
        self._downloads = find_downloads(self._context.github)
        for download in self._downloads.values():
            self._context.log.hide(download.token)

    def _register(
        self, request: Request, labels: tuple[str, ...], new_name: Callable[[], str]
    ) -> Registration:
        """Registers a runner.

        Each try has a new name, since a lost reply leaves the old one taken.
        """
        retry = retrying(
            self._context.clock, attempts=MANY_TRIES.attempts, on=(NoAnswer, NameTaken)
        )
        return retry(self._register_once, request, labels, new_name)

    def _register_once(
        self, request: Request, labels: tuple[str, ...], new_name: Callable[[], str]
    ) -> Registration:
        context = self._context
        while self._ledger.has_claimed(name := new_name()):
            pass
        claim = self._ledger.claim(name)
        try:
            with self._ledger.calling(claim):
                if request.one_job:
                    runner_id, files = context.github.mint(name, labels)
                else:
                    runner_id, files = self._program.register(name, labels, self._group)
                claim.learn_runner_id(runner_id)
        except (Denied, Throttled):
            claim.mark_unregistered()
            raise
        except Exception:
            claim.give_up()  # Whatever GitHub made under this name is removed.
            raise
        claim.secrets = list(secrets_in(files))
        for secret in claim.secrets:
            context.log.hide(secret)
        run_id = context.settings.run.id
        enrolment = Enrolment(
            files=files,
            allows_forks=request.allow_forks,
            # Serve's own run did not choose the job, as a start's has.
            own_run="" if request.job or run_id == MANUAL else run_id,
        )
        return Registration(claim, labels, enrolment, context.clock.now())


def _longest_wait_s(requests: Sequence[Request], offers: Sequence[Offer]) -> int:
    """Returns how long start may wait for other runners.

    An early one must not idle out meanwhile.
    """
    if sum(request.count for request in requests) == 1:
        return 0
    sources = [source for request in requests for source in request.sources]
    boots = [source.limits.boot_s_of(name) for source in sources for name in source.types or [""]]
    boots += [offer.boot_s for offer in offers]
    wait_s = max(request.wait_s + _queueing_s(request) for request in requests)
    return wait_s + MOST_BAD_MACHINES * max(boots)


def _queueing_s(request: Request) -> int:
    """Returns the longest that one pass through the offers can spend in queues."""
    return sum(source.longest_queueing_s for source in request.sources)


def _labels(request: Request, offer: Offer) -> tuple[str, ...]:
    """Returns all the runner's labels, since it is registered with no default ones."""
    if request.job:
        return request.job.labels
    if request.shard:
        return (request.name,)
    labels: dict[str, str] = {}
    common = ("self-hosted", "Linux", offer.architecture.upper()) if request.common_labels else ()
    for label in (*request.labels, *common):
        labels.setdefault(label.lower(), label)
    return tuple(labels.values())
