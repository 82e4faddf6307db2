"""Lists a source's offers by market, type, zone and subnet, without making a call."""

from collections.abc import Callable, Sequence

from provisioner.backends.gce import machine_types
from provisioner.backends.gce.declaration import GceSource
from provisioner.backends.gce.parameters import region_of
from provisioner.errors import InputError, NoOffers
from provisioner.model import Market, Offer
from provisioner.model.gpu import check_fit, smallest_fitting


def offers_of(source: GceSource, warn: Callable[[str], None]) -> list[Offer[GceSource]]:
    types = _types(source, warn)
    if Market.SPOT not in source.markets and all(map(machine_types.is_spot_only, types)):
        raise NoOffers(
            f"Compute Engine has no standard market for {', '.join(types)}.",
            "Set 'gcp-spot' to true.",
        )
    _warn_of_old_gpus(source, types, warn)
    wheres = [
        (zone, subnet)
        for zone in source.zones
        for subnet in source.subnets or (None,)
        if not subnet or "/" not in subnet or f"regions/{region_of(zone)}/" in subnet
    ]
    if not wheres:
        raise InputError("no subnet of 'gcp-subnet' is in a region of 'gcp-zone'.", "Correct one.")
    return [
        Offer(
            source=source,
            machine_type=name,
            market=market,
            architecture=machine_types.architecture(name),
            zone=zone,
            subnet=subnet,
        )
        for market in source.markets
        for name in types
        if market is Market.SPOT or not machine_types.is_spot_only(name)
        for zone, subnet in wheres
    ]


def check_types(source: GceSource) -> None:
    if source.accelerator and not any(
        machine_types.accelerator_of(source, t) for t in _named(source)
    ):
        raise InputError(
            f"'gcp-accelerator' attaches only to n1 types, not to {', '.join(source.types)}.",
            "Remove one of the two keys.",
        )
    if source.gpu:
        kinds = filter(None, (machine_types.describe_type(source, name) for name in _named(source)))
        check_fit(source.gpu, kinds, "gcp-type" if source.types else "gcp-accelerator")


def _warn_of_old_gpus(source: GceSource, types: Sequence[str], warn: Callable[[str], None]) -> None:
    """This only warns, because Google does not list the GPUs that its image can drive."""
    for name in () if source.image else types:
        model, _ = machine_types.accelerator_of(source, name) or ("", 0)
        if model.endswith(("-v100", "-p100", "-p4")):
            warn(
                f"The default image's driver may not support {model}, which is older than Turing. "
                "Give 'gcp-image' an image whose driver does, unless your script installs one."
            )


def _named(source: GceSource) -> Sequence[str]:
    added = source.accelerator
    return source.types or ([machine_types.n1_with(*added).name] if added else [])


def _types(source: GceSource, warn: Callable[[str], None]) -> Sequence[str]:
    if (named := _named(source)) or source.gpu is None:
        return named
    kinds = smallest_fitting(source.gpu, machine_types.all_gpu_types(), "Compute Engine", warn)
    return [kind.name for kind in kinds]
