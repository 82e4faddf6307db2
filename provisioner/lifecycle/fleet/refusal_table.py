"""The table of the offers that were refused, as it stands in an error."""

from collections import defaultdict
from collections.abc import Mapping

from provisioner.model import Offer, Refusal
from provisioner.runtime.tables import format_table

# The job summary finds the table in an error by these heads.
REFUSAL_HEADS = ("TYPE", "MARKET", "WHERE", "WHY")

_TYPES_A_ROW = 4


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
