"""Which entry a job's labels choose."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from difflib import SequenceMatcher

from provisioner.model import Request
from provisioner.model.lease import COMMON_LABELS, in_lower_case

_HOSTED = re.compile(
    r"(?i)(ubuntu|windows|macos)-(latest|slim|[\d.]+)(-(arm|x?large|intel|vs\d+))?"
)


def is_hosted(labels: Sequence[str]) -> bool:
    """Returns whether the job asks for one of GitHub's standard runners."""
    return len(labels) == 1 and _HOSTED.fullmatch(labels[0]) is not None


def telling(labels: Iterable[str]) -> frozenset[str]:
    """Returns the labels that can choose an entry, in lower case."""
    return in_lower_case(labels).difference(COMMON_LABELS)


class EntryChooser:
    def __init__(self, entries: Sequence[Request]) -> None:
        self.entries = entries
        self._own = [telling(entry.labels) for entry in entries]
        # Each of these gives the entries by their place in the list.
        self._with_label: dict[str, list[int]] = defaultdict(list)
        self._with_first_label: dict[str, list[int]] = defaultdict(list)
        for number, entry in enumerate(entries):
            for label in self._own[number]:
                self._with_label[label].append(number)
            if first := next((label for label in entry.labels if telling([label])), None):
                self._with_first_label[first.lower()].append(number)
        self._patterns = [label for label in self._with_label if label.endswith("*")]

    def fitting(self, labels: Collection[str], run_id: str) -> list[Request]:
        """Returns the entries that fit the job. The closest comes first, then the most exact."""
        asked = telling(labels)
        matches = [self._matches(label, run_id if len(asked) == 1 else None) for label in asked]

        def distance(number: int) -> tuple[int, ...]:
            used = {match[number] for match in matches}
            return len(self._own[number] - used), len(used - asked), -sum(map(len, used)), number

        numbers = set(matches[0]).intersection(*matches) if matches else set()
        return [self.entries[number] for number in sorted(numbers, key=distance)]

    def shares_a_label(self, labels: Collection[str], run_id: str) -> bool:
        return any(self._matches(label, run_id) for label in telling(labels))

    def advice(self, labels: Collection[str], run_id: str) -> str:
        """Returns what to do about a job that no entry fits."""
        asked = telling(labels)
        matches = [self._matches(label, run_id) for label in asked]

        def nearness(number: int) -> tuple[int, float]:
            a, b = (" ".join(sorted(each))[:100] for each in (asked, self._own[number]))
            return sum(number in m for m in matches), SequenceMatcher(None, a, b).ratio()

        nearest = self.entries[max(range(len(self.entries)), key=nearness)]
        return (
            f"The nearest entry has [{', '.join(nearest.labels)}]. Correct the job's 'runs-on', "
            "or give an entry all its labels."
        )

    def _matches(self, label: str, run_id: str | None) -> dict[int, str]:
        """Returns the entries that answer to the label, each with its own label that does."""
        found: dict[int, str] = {}
        # A label that has the run id in it keeps other runs' jobs off the runner.
        for mark in re.finditer(f"-{run_id}", label) if run_id else ():
            first = label[: mark.start()]
            found |= dict.fromkeys(self._with_first_label.get(first, ()), first)
        patterns = [each for each in self._patterns if label.startswith(each[:-1])]
        for own in (*([] if is_hosted([label]) else sorted(patterns, key=len)), label):
            found |= dict.fromkeys(self._with_label.get(own, ()), own)
        return found
