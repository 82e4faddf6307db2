"""Lists a source's offers by model, market, type, zone and subnet, without making a call."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

from provisioner.backends.gce import machine_types
from provisioner.backends.gce.parameters import region_of
from provisioner.backends.gce.source import OLDER_THAN_TURING, GceSource
from provisioner.errors import InputError, NoOffers
from provisioner.model import Market, Offer
from provisioner.model.choosing import check_fit, smallest_fitting
from provisioner.model.gpu import MachineType

_RETIRED = ("-p100", "-k80")


def offers_of(source: GceSource, warn: Callable[[str], None]) -> list[Offer[GceSource]]:
    types = _types(source, warn)
    if not types:
        return []  # The source names only reservations.
    _warn_of_old_gpus(source, [kind for _, kind in types if kind], warn)
    wheres = [(zone, subnet) for zone in source.zones for subnet in subnets_in(source, zone)]
    if not wheres:
        raise InputError("no subnet of 'gcp-subnet' is in a region of 'gcp-zone'.", "Correct one.")

    def model_of(item: tuple[str, MachineType | None]) -> object:
        return (
            source.gpu.choice_in(item[1]) if source.gpu and item[1] and not source.types else None
        )

    offers = [
        offer_for(source, name, kind, market, zone, subnet)
        for alike in [list(group) for _, group in groupby(types, model_of)]
        for market in source.markets
        for name, kind in alike
        if _is_sold(name, kind, market)
        for zone, subnet in wheres
    ]
    if offers:
        return offers
    names = ", ".join(name for name, _ in types)
    if Market.FLEX_START in source.markets:
        raise NoOffers(f"Flex-start does not sell {names}.", "Remove 'gcp-flex-start'.")
    raise NoOffers(
        f"Compute Engine has no standard market for {names}.",
        "Set 'gcp-flex-start' or 'gcp-spot' to true, or name a 'gcp-reservation'.",
    )


def offer_for(
    source: GceSource,
    name: str,
    kind: MachineType | None,
    market: Market,
    zone: str,
    subnet: str | None,
) -> Offer[GceSource]:
    # One n1 type can carry several models, so each offer's source says which is meant.
    if kind and kind.gpus and name not in machine_types.BUILT_IN:
        source = replace(source, accelerator=(kind.model, kind.gpus))
    return Offer(
        source=source,
        machine_type=name,
        market=market,
        architecture=machine_types.architecture(name),
        zone=zone,
        subnet=subnet,
        hardware=kind,
    )


def subnets_in(source: GceSource, zone: str) -> list[str | None]:
    return [
        subnet
        for subnet in source.subnets or (None,)
        if not subnet or "/" not in subnet or f"regions/{region_of(zone)}/" in subnet
    ]


def check_types(source: GceSource) -> None:
    if source.accelerator and not any(
        machine_types.accelerator_of(source, t) for t in _named(source)
    ):
        raise InputError(
            f"'gcp-accelerator' attaches only to n1 types, not to {', '.join(source.types)}.",
            "Remove one of the two keys.",
        )
    kinds = filter(None, (machine_types.describe_type(source, name) for name in _named(source)))
    check_fit(source.gpu, kinds, "gcp-type" if source.types else "gcp-accelerator", source.size)


def _is_sold(name: str, kind: MachineType | None, market: Market) -> bool:
    if market is Market.FLEX_START:
        return kind is None or kind.gpus > 0
    return market is Market.SPOT or not machine_types.is_spot_only(name)


def _warn_of_old_gpus(
    source: GceSource, kinds: Sequence[MachineType], warn: Callable[[str], None]
) -> None:
    """This only warns, because Google does not list the GPUs that its image can drive."""
    for model in (kind.model for kind in kinds):
        if model.endswith(_RETIRED):
            warn(f"Google has retired {model}, so there may be none. Ask for a T4 or an L4.")
        if model.endswith(OLDER_THAN_TURING) and not source.image:
            warn(
                f"The default image's driver may not support {model}, which is older than Turing. "
                "Give 'gcp-image' an image whose driver does, unless your script installs one."
            )


def _named(source: GceSource) -> Sequence[str]:
    added = source.accelerator
    return source.types or ([machine_types.n1_with(*added, source.size).name] if added else [])


def _types(source: GceSource, warn: Callable[[str], None]) -> list[tuple[str, MachineType | None]]:
    """Returns each type's name, and what it has if that is known."""
    if (named := _named(source)) or source.gpu is None:
        return [(name, machine_types.describe_type(source, name)) for name in named]
    kinds = machine_types.all_gpu_types(source.size)
    if not source.gpu.words:
        # Whoever asks for any GPU expects one that can be had, and that the image can drive.
        kinds = [
            kind
            for kind in kinds
            if not kind.model.endswith(OLDER_THAN_TURING)
            and any(_is_sold(kind.name, kind, market) for market in source.markets)
        ]
    fitting = smallest_fitting(source, kinds, "Compute Engine", "gcp-type", warn)
    return [(kind.name, kind) for kind in fitting]
