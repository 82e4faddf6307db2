"""Offers as a table and as JSON, for the offers command and for a dry run."""

from collections.abc import Sequence
from dataclasses import dataclass

from provisioner.app.report import describe_offer, format_usd
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.quotes import Quote, Quotes, quote
from provisioner.lifecycle.supply.walk import plan
from provisioner.model import Market, Request
from provisioner.runtime.clock import format_duration
from provisioner.runtime.tables import format_table

_HEADS = ("TYPE", "GPUS", "VCPUS", "MEMORY", "PLACE", "MARKET", "USD/HOUR", "QUOTA ALLOWS")


def describe_quote(item: Quote) -> dict[str, object]:
    kind, quota = item.offer.hardware, item.quota
    return describe_offer(item.offer) | {
        "gpus": kind and kind.gpus,
        "gpu-model": kind.model_name if kind and kind.gpus else None,
        "gpu-memory-gb": round(kind.gpu_memory_gb, 1) if kind and kind.gpu_memory_gb else None,
        "vcpus": kind and kind.vcpus,
        "memory-gb": kind.memory_mib / 1024 if kind and kind.memory_mib else None,
        "usd-per-hour": item.usd_per_hour,
        "quota-allows": quota and quota.is_enough,
    }


def offers_text(found: Quotes) -> str:
    rows = list(dict.fromkeys(map(_row, found.quotes)))
    table = [format_table([_HEADS, *rows])] if rows else []
    return "\n".join([*table, *(f"Note: {note}" for note in found.notes)])


@dataclass(frozen=True)
class DryRun:
    """This is what a step would try for each request, in order."""

    mode: str
    planned: Sequence[tuple[Request, Quotes]]

    @classmethod
    def of(cls, context: Context, mode: str, requests: Sequence[Request]) -> "DryRun":
        quoted: dict[object, Quotes] = {}
        planned = []
        for request, offers in plan(context, requests):
            # The shards of a matrix have the same offers.
            if (key := (tuple(offers), request.count)) not in quoted:
                quoted[key] = quote(context, offers, request.count)
            planned.append((request, quoted[key]))
        return cls(mode, planned)

    @property
    def data(self) -> list[dict[str, object]]:
        return [
            {
                "label": request.name,
                "count": request.count,
                "most-usd": _most_usd(request, found),
                "offers": [
                    describe_quote(item) | {"lifetime-seconds": item.offer.lifetime_s}
                    for item in found.quotes
                ],
            }
            for request, found in self.planned
        ]

    @property
    def text(self) -> str:
        lines = []
        for request, found in self.planned:
            count = "" if self.mode == "serve" else f" (count {request.count})"
            lines.append(f"For {request.name!r}{count}, {self.mode} would try in order:")
            rows = [
                (f"  {number}.", *_row(item), format_duration(item.offer.lifetime_s))
                for number, item in enumerate(found.quotes, 1)
            ]
            lines.append(format_table([("#", *_HEADS, "LIFETIME"), *rows]) if rows else "Nothing.")
        notes = dict.fromkeys(note for _, found in self.planned for note in found.notes)
        lines += [*(f"Note: {note}" for note in notes), *self._cost()]
        return "\n".join([*lines, "This was a dry run: nothing was launched or registered."])

    def _cost(self) -> list[str]:
        if self.mode != "start" or not self.planned:
            return []
        costs = [_most_usd(request, found) for request, found in self.planned]
        if None in costs:
            return ["The most that this start could cost is unknown, since an offer has no price."]
        return [
            f"This start could cost at most ${sum(filter(None, costs)):,.2f} at today's prices, "
            "if every machine is the dearest and runs to its deadline."
        ]


def _most_usd(request: Request, found: Quotes) -> float | None:
    costs = [item.most_usd for item in found.quotes]
    return None if None in costs else round(request.count * max(filter(None, costs), default=0), 2)


def _row(item: Quote) -> tuple[str, ...]:
    offer, kind, quota = item.offer, item.offer.hardware, item.quota
    named = ", ".join(filter(None, (offer.subnet, offer.reservation)))
    allows = "-" if offer.market is Market.OWN or offer.reservation else "unknown"
    if quota:
        allows = "yes" if quota.is_enough else f"no: {quota.limit} of {quota.need} {quota.name}"
    return (
        offer.machine_type,
        kind.gpus_text if kind else "?",
        str(kind.vcpus) if kind and kind.vcpus else "?",
        f"{kind.memory_mib / 1024:g} GB" if kind and kind.memory_mib else "?",
        f"{offer.zone or offer.place}" + (f" ({named})" if named else ""),
        offer.market.value,
        format_usd(item.usd_per_hour),
        allows,
    )
