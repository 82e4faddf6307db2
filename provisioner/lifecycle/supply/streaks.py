"""The bad machines that an entry has had in a row, which bound what a broken image can cost."""

import math
import threading
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from provisioner.lifecycle.supply.record import MachineRecord
from provisioner.lifecycle.supply.slot import Slot
from provisioner.model import Request, Source

_ONE_AT_A_TIME_AFTER, _GIVE_UP_AFTER = 3, 6
# Machines that are launched together fail later than they succeed, so those are not "in a row".
_SAME_WAVE_S = 60


@dataclass(frozen=True)
class _Bad:
    machine_id: str
    story: str
    advice: str
    run_id: str | None  # Only this run's jobs are held to it, since the fault may be the run's.


class Streak:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._bad: list[_Bad] = []
        self._good_launched_at = -math.inf
        # This says why each of these slots is to get no machine, until another proves the entry.
        self.given_up: WeakKeyDictionary[Slot, str] = WeakKeyDictionary()

    def note_good(self, record: MachineRecord) -> None:
        with self._lock:
            self._good_launched_at = max(self._good_launched_at, record.launched_at)
            self._bad = []
            self.given_up.clear()

    def note_bad(self, slot: Slot, record: MachineRecord, story: str, advice: str) -> None:
        run_id = _run_of(slot) if record.was_online else None
        with self._lock:
            # A shared machine counts once, however many runners it has failed.
            is_new = all(each.machine_id != record.machine.id for each in self._bad)
            if is_new and record.launched_at > self._good_launched_at + _SAME_WAVE_S:
                self._bad.append(_Bad(record.machine.id, story, advice, run_id))

    def is_one_at_a_time(self, slot: Slot) -> bool:
        return len(self._against(slot)) >= _ONE_AT_A_TIME_AFTER

    def is_hopeless(self, slot: Slot) -> bool:
        return len(self._against(slot)) >= _GIVE_UP_AFTER

    def give_up(self, slots: list[Slot]) -> None:
        """Gives up on the slots that are hopeless. Later ones begin with one machine at a time."""
        for slot in filter(self.is_hopeless, slots):
            bad = self._against(slot)
            head = (
                f"{len(bad)} machines in a row did not become a runner for {slot.request.label!r}."
            )
            stories = (f"  {each.story}" for each in bad[-_GIVE_UP_AFTER:])
            advice = dict.fromkeys(each.advice for each in bad)
            self.given_up[slot] = "\n".join([head, *stories, *advice])
        with self._lock:
            del self._bad[:-_ONE_AT_A_TIME_AFTER]

    def _against(self, slot: Slot) -> list[_Bad]:
        return [each for each in self._bad if each.run_id in (None, _run_of(slot))]


class Streaks:
    def __init__(self) -> None:
        self._by_sources: dict[tuple[Source, ...], Streak] = {}

    def of(self, request: Request) -> Streak:
        """Requests for the same machines share a streak, as shards do. A mended entry has none."""
        return self._by_sources.setdefault(request.sources, Streak())


def _run_of(slot: Slot) -> str | None:
    return slot.request.job.run.id if slot.request.job else None
