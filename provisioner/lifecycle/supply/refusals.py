"""The refusals that have been met, kept so that none is asked for twice, and their table."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter

from provisioner.model import Alike, Offer, Refusal
from provisioner.runtime.tables import format_table

# This is in real time. A launch that hangs must not hold up the other runners.
_LONGEST_SCOUTING_S = 3
# The job summary finds the table in an error by these heads.
REFUSAL_HEADS = ("TYPE", "MARKET", "WHERE", "WHY")

_TYPES_A_ROW = 4


class _Index:
    """This finds an offer's refusal in a time that does not grow with the number of shortages."""

    def __init__(self) -> None:
        self._refusals: list[Refusal] = []  # The tables hold positions in this list.
        self._by_attributes: dict[tuple[str, ...], dict[object, list[int]]] = {}
        # The rules of these must be tried on each offer. Each covers many, so they are few.
        self._others: list[int] = []
        # Every runner asks about the same offers, so the answers are kept until a refusal is added.
        self._answers: dict[Offer, Refusal | None] = {}

    def add(self, offer: Offer, refusal: Refusal) -> None:
        position, rules = len(self._refusals), [Alike.only(offer)]
        self._refusals.append(refusal)
        if isinstance(refusal.rules_out, Alike):
            rules.append(refusal.rules_out)
        else:
            self._others.append(position)
        for rule in rules:
            table = self._by_attributes.setdefault(rule.attributes, {})
            table.setdefault(rule.value, []).append(position)
        self._answers = {}

    def look_up(self, offer: Offer) -> Refusal | None:
        # This needs no lock, as an answer that an addition outdates goes into the discarded table.
        answers = self._answers
        if known := answers.get(offer):
            return known
        found = [at for at in self._others if self._refusals[at].rules_out(offer)]
        for attributes, table in list(self._by_attributes.items()):
            found += table.get(attrgetter(*attributes)(offer), ())
        in_order = (self._refusals[position] for position in sorted(found))
        answers[offer] = answer = max(in_order, key=attrgetter("permanent"), default=None)
        return answer


class KnownRefusals:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._refusals: list[tuple[Offer, Refusal]] = []
        self._index = _Index()
        self._scouts: dict[object, threading.Event] = {}

    def add(self, offer: Offer, refusal: Refusal) -> None:
        with self._lock:
            self._refusals.append((offer, refusal))
            self._index.add(offer, refusal)

    def of(self, offer: Offer) -> Refusal | None:
        """Returns a refusal that covers the offer.

        A permanent one wins, as it makes waiting useless.
        """
        return self._index.look_up(offer)

    def forget(self, *, permanent_too: bool) -> None:
        kept = [item for item in self._refusals if item[1].permanent and not permanent_too]
        self._refusals, self._index = [], _Index()
        for offer, refusal in kept:
            self.add(offer, refusal)
        self._scouts = {}

    @contextmanager
    def first_runner_tries_alone(self, offer: Offer) -> Iterator[None]:
        """The first runner to reach an offer tries it alone, and the others wait for its answer."""
        stock = (offer.place, offer.machine_type, offer.market, offer.zone, offer.reservation)
        mine = threading.Event()
        if (first := self._scouts.setdefault(stock, mine)) is not mine:
            first.wait(_LONGEST_SCOUTING_S)
        try:
            yield
        finally:
            mine.set()


def refusal_table(refused: Mapping[Offer, Refusal]) -> str:
    return format_table([REFUSAL_HEADS, *_rows(refused)]) if refused else ""


def _rows(refused: Mapping[Offer, Refusal]) -> list[tuple[str, ...]]:
    """Returns the table's rows. Offers that differ only in their zone or their type share one."""
    places: dict[tuple[str, str, str], dict[str, None]] = defaultdict(dict)
    for offer, refusal in refused.items():
        why = " ".join((refusal.brief or refusal.reason).split())
        places[offer.machine_type or "-", offer.market.value, why][offer.where] = None
    types: dict[tuple[str, tuple[str, ...], str], list[str]] = defaultdict(list)
    for (name, market, why), where in places.items():
        types[market, tuple(where), why].append(name)
    return [
        (", ".join(names[start : start + _TYPES_A_ROW]), market, ", ".join(where), why)
        for (market, where, why), names in types.items()
        for start in range(0, len(names), _TYPES_A_ROW)
    ]
