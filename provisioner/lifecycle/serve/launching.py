"""Gets each job that needs one a seat or a machine, within the bounds on what it may spend."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary, WeakSet

from provisioner.backends import kind_of
from provisioner.errors import Denied, InputError, ProvisionerError
from provisioner.github.client import LabelsRefused
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.serve.commons import Commons
from provisioner.lifecycle.serve.holds import Approvals
from provisioner.lifecycle.serve.machines import ServedMachines
from provisioner.lifecycle.serve.matching import is_free
from provisioner.lifecycle.serve.queue_snapshot import QueueSnapshot
from provisioner.lifecycle.serve.scarcity import Scarcity
from provisioner.lifecycle.serve.wants import Want, Wants
from provisioner.lifecycle.supply.bad_machines import why_spent
from provisioner.lifecycle.supply.seats import free_seats
from provisioner.lifecycle.supply.shortages import Shortage
from provisioner.lifecycle.supply.walk import OfferWalk
from provisioner.model import Request
from provisioner.runtime.threads import spawn

# A job may have been taken or cancelled since an older list of its run's jobs. When reads are
# short, an older list must do, since reading it again would delay the news of other runs.
_FRESH_S, _FRESH_ENOUGH_S = 15, 120
# More launches than this would only wait for the provider's rate limit.
_AT_ONCE = 16
# A job can be missing from one list.
_UNWANTED_FOR_S = 10


class Launcher:
    def __init__(
        self,
        context: Context,
        walk: OfferWalk,
        queue: QueueSnapshot,
        commons: Commons,
        wants: Wants,
        machines: ServedMachines,
    ) -> None:
        self._context = context
        self._walk = walk
        self._queue = queue
        self._inventory, self._turns = commons.inventory, commons.turns
        self._repository = context.settings.repository.lower()
        self._wants = wants
        self._machines = machines
        self._approvals = Approvals(context, queue)
        self._scarcity = Scarcity(context, walk, commons.inventory, wants, machines)
        self._given_up: WeakSet[Want] = WeakSet()  # Their entries may yet prove to be sound.
        self._wanted_at: WeakKeyDictionary[Want, float] = WeakKeyDictionary()
        self.under_way: dict[Want, Future[Shortage | None]] = {}
        self._being_seated: WeakSet[Want] = WeakSet()  # These are under way, and launch nothing.
        self.urgent_runs: set[str] = set()  # A launch waits for a new list of these runs' jobs.

    def collect(self) -> None:
        """Takes the results of the walks that are over."""
        for want, walk in list(self.under_way.items()):
            if not walk.done():
                continue
            del self.under_way[want]
            self._being_seated.discard(want)
            want.is_launching, shortage = False, walk.result()
            want.slot.is_abandoned = False  # Its job may yet be listed as queued again.
            if record := want.slot.record:
                self._machines.add(record, want)
                want.slot.record = None
                self._scarcity.note_a_launch(want)
                self._turns.note_a_launch(self._repository, want.entry.label.lower())
            elif shortage and (shortage.refused or shortage.lacks or shortage.error):
                self._scarcity.note(want, shortage)
            elif shortage:
                self._wants.rule_out(want)
            if not self._wants.has(want):  # Its job went while the walk held a registration.
                self._walk.abandon(want.slot)

    def launch_for(self, unmet: Sequence[Want], unlisted: Counter[str]) -> None:
        """Launches for the oldest jobs that have room.

        Unlisted counts each entry's runners whose machines are not in any listing.
        """
        self._scarcity.update()
        self.urgent_runs = set()
        by_entry: dict[int, list[Want]] = defaultdict(list)
        for want in self._without_heirs(unmet):
            if not (want.run.trouble.has_lasted or want.run.id in self._machines.undecided_runs):
                by_entry[id(want.entry)].append(want)
        ids, working = self._machines.ids_by_entry(), self._machines.working_entries()
        walking = Counter(
            w.entry.label.lower() for w in self.under_way if w not in self._being_seated
        )
        wanted = {wants[0].entry.label.lower() for wants in by_entry.values()}
        self._turns.report(self._repository, ids, unlisted + walking, wanted)
        untried = {r.lease.label.lower() for r in self._machines.all if is_free(r)}
        for wants in by_entry.values():
            entry, label = wants[0].entry, wants[0].entry.label.lower()
            wants = self._within_bounds(wants, is_on_trial=label in untried or label in walking)
            elsewhere = self._turns.count_elsewhere(self._repository, label)
            room = entry.max_machines - len(ids.get(label, ())) - unlisted[label] - elsewhere
            if wants and room <= 0:
                self._make_way(label, wants[0].slot.request.scope)
            wants = [want for want in wants if not (_prefers_a_seat(want) and self._seat(want))]
            if room > 0:
                refused = dict.fromkeys(filter(self._scarcity.refuses, wants))
                for want in refused:
                    self._seat(want)
                wants = [want for want in wants if want not in refused]
                walking[label] += self._launch(entry, wants, walking[label])
                continue
            wants = [want for want in wants if not self._seat(want)]
            walking[label] += self._launch(entry, wants, walking[label])  # This gets in line.
            for want in wants:
                want.verdict = ""
                if label in working or elsewhere:  # Waiting for one's turn is no shortage.
                    want.slot.waiting_since = None
        shared = {r.lease.label.lower() for r in self._machines.all if r.has_seats and r.was_online}
        for label in shared:
            if self._turns.is_in_the_way(self._repository, label):
                self._make_way(label, None)

    def _without_heirs(self, unmet: Sequence[Want]) -> list[Want]:
        """Lets a walk whose job has gone stand for a job like it, and otherwise calls it off.

        GitHub gives a runner any job that fits, so a job can be served while its own machine still
        waits in a cluster's queue.
        """
        left, now = list(unmet), self._context.clock.now()
        for want in (want for want in self.under_way if not want.slot.is_abandoned):
            alike = (w for w in left if (w.run, w.labels) == (want.run, want.labels))
            if self._wants.has(want):
                self._wanted_at[want] = now
            elif heir := next((w for w in alike if w.entry is want.entry), None):
                left.remove(heir)
                self._wanted_at[want] = now
            elif now >= self._wanted_at.setdefault(want, now) + _UNWANTED_FOR_S:
                want.slot.is_abandoned = True
        return left

    def _within_bounds(self, wants: list[Want], *, is_on_trial: bool) -> list[Want]:
        """Returns those of an entry's wants that may have another machine, and gives up others."""
        streak, now = self._walk.streaks.of(wants[0].entry), self._context.clock.now()
        if not is_on_trial and any(streak.is_hopeless(want.slot) for want in wants):
            streak.give_up([want.slot for want in self._wants.all if want.entry is wants[0].entry])
        allowed = []
        for want in wants:
            if want in self._given_up and want.slot not in streak.given_up:
                self._given_up.remove(want)
                want.verdict = ""
            if reason := why_spent(self._context.journal, want.slot):
                # A machine that is still there may yet turn out to have run a job.
                if want.slot not in self._machines.charged_to.values():
                    want.give_up(reason, now, final=True)
            elif reason := streak.given_up.get(want.slot):
                want.give_up(reason, now, final=False)
                self._given_up.add(want)
            elif not streak.is_one_at_a_time(want.slot):
                allowed.append(want)
            elif not is_on_trial:
                allowed.append(want)
                is_on_trial = True
        return allowed

    def _launch(self, entry: Request, wants: list[Want], walking: int) -> int:
        """Launches for as many as may be now, and returns for how many."""
        room = self._turns.take(self._repository, entry, len(wants))
        if not (wants and self._inventory.can_count(entry)):
            return 0
        launched = 0
        is_paced = all(kind_of(source.place).needs_pacing for source in entry.sources)
        for want in wants:
            at_once = 1 if self._scarcity.is_scarce(want) else _AT_ONCE
            if launched >= room or (is_paced and walking + launched >= at_once):
                break
            if self._context.clock.now() < self._approvals.known_at(want):
                continue
            launched += 1
            if self._is_still_queued(want) and self._may_ask(want):
                self._scarcity.note_a_walk()
                self._begin(want, self._try)
        return launched

    def _may_ask(self, want: Want) -> bool:
        label, is_scarce = want.entry.label.lower(), self._scarcity.is_scarce(want)
        return not is_scarce or self._turns.may_ask_the_provider(self._repository, label)

    def _is_still_queued(self, want: Want) -> bool:
        """Returns whether a fresh list shows that. If there is none, one is asked for."""
        fresh_s = _FRESH_ENOUGH_S if self._queue.is_short_of_reads() else _FRESH_S
        since = max(self._approvals.known_at(want), self._context.clock.now() - fresh_s)
        if want.run.read_at < since:
            self.urgent_runs.add(want.run.id)
        return want.run.read_at >= since

    def _begin(self, want: Want, work: Callable[[Want], Shortage | None]) -> None:
        want.is_launching = True
        self.under_way[want] = spawn(partial(work, want))

    def _seat(self, want: Want) -> bool:
        """Returns whether a shared machine has room for the job, and if so sends it a runner."""
        seats = self._walk.seats
        if self._scarcity.has_failed(want) or not seats.with_room(want.slot.request, spot_too=True):
            return False
        is_due = self._context.clock.now() >= self._approvals.known_at(want)
        if is_due and self._is_still_queued(want) and seats.reserve(want.slot, spot_too=True):
            self._being_seated.add(want)
            self._begin(want, self._fill_its_seat)
        return True

    def _fill_its_seat(self, want: Want) -> Shortage | None:
        try:
            if self._walk.seats.fill(want.slot):
                self._walk.abandon(want.slot)
        except ProvisionerError as error:
            return _shortage_of(error)
        return None

    def _make_way(self, label: str, scope: str | None) -> None:
        """Closes a shared machine that the oldest job cannot use, and that keeps it from another.

        Younger jobs could otherwise keep such a machine going for half its life. A job with no
        scope is another repository's.
        """
        own = [r for r in self._machines.all if r.has_seats and r.lease.label.lower() == label]
        scopes = {record.lease.share.scope for record in own if record.lease.share}
        if all(map(self._walk.seats.is_open, own)) and scope not in scopes:
            # Within a repository, one that is full is still in use by jobs that came earlier.
            candidates = [record for record in own if scope is None or free_seats(record)]
            for record in sorted(candidates, key=lambda r: len(r.seats))[:1]:
                record.is_closed = True

    def _try(self, want: Want) -> Shortage | None:
        """Walks the offers. Returns None if that gave a machine, or must simply be done again."""
        slot, walk, began_in = want.slot, self._walk, self._walk.round
        try:
            assert slot.request.job is not None
            job = replace(slot.request.job, run=self._queue.latest_attempt(want.run))
            slot.request = replace(slot.request, job=job)
            if walk.try_offers(slot) or slot.is_abandoned:
                return None
            shortage = self._scarcity.wait.shortage(slot)
        except ProvisionerError as error:
            return _shortage_of(error)
        if walk.round == began_in:
            return shortage
        # A round that began meanwhile has forgotten some refusals, so this is not the whole answer.
        return replace(shortage, is_permanent=False) if shortage.refused or shortage.lacks else None


def _shortage_of(error: ProvisionerError) -> Shortage:
    return Shortage({}, [], isinstance(error, InputError | LabelsRefused | Denied), error)


def _prefers_a_seat(want: Want) -> bool:
    """A job that would rather have a lent machine, or no spot one, first walks its offers."""
    entry, avoids_spot = want.entry, want.slot.avoids_spot or want.run.newest_attempt > 1
    return entry.may_share and kind_of(entry.sources[0].place).is_billed and not avoids_spot
