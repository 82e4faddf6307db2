"""Chooses the machine types that meet a need, or says which come nearest."""

from collections.abc import Callable, Iterable, Sequence
from difflib import SequenceMatcher

from provisioner.errors import InputError, NoOffers
from provisioner.model.gpu import Gpu, MachineType, Size
from provisioner.model.requests import Source

_NEAREST = 3
_ANY_SIZE = Size()


def smallest_fitting(
    source: Source,
    kinds: Sequence[MachineType],
    where: str,
    type_key: str,
    warn: Callable[[str], None],
) -> list[MachineType]:
    """Returns, for each acceptable GPU in turn, the types that have just enough of it."""
    gpu, size = source.gpu, source.size
    assert gpu is not None
    chosen: list[MachineType] = []
    lacks: list[NoOffers] = []
    is_only_too_large = True
    for choice in gpu.choices:
        if not (fitting := _with_fewest_gpus(choice, size, kinds)):
            lacks.append(_lack(choice, size, kinds, where))
            is_only_too_large = False
            continue
        smallest, larger = fitting[0], f" and {size}" if size else ""
        spare = (
            f"'gpu' asks for {choice}, but the smallest machine in {where} that has them{larger}, "
            f"{smallest.name}, has {smallest.gpus}, and all are paid for."
        )
        if is_far_too_large(smallest, choice) and not source.accepts_spare_gpus:
            remedy = (
                f"To buy it all the same, write '{type_key}: {smallest.name}' in an entry, or "
                "set 'max-hourly-price' or 'max-cost'."
            )
            lacks.append(NoOffers(spare, remedy))
            continue
        chosen += fitting
        if smallest.gpus > choice.count and not source.is_shared:
            warn(spare)
    if not chosen:
        reason = " ".join(lack.cause for lack in lacks)
        nearest = "" if is_only_too_large else _nearest(gpu, size, kinds)
        raise NoOffers(reason + nearest, lacks[0].remedy)
    for lack in lacks:
        warn(f"{lack.cause} The other models are tried.")
    return list(dict.fromkeys(chosen))


def is_far_too_large(kind: MachineType, gpu: Gpu) -> bool:
    """Returns whether the type has so many spare GPUs that its price would be a surprise."""
    return kind.gpus > 4 * gpu.count


def check_fit(
    gpu: Gpu | None, kinds: Iterable[MachineType], key: str, size: Size = _ANY_SIZE
) -> None:
    """Raises InputError if a type that the user named under the key does not meet the need."""
    kinds, remedy = list(kinds), f"Correct '{key}', or leave it out to have the types chosen."
    if gpu and (misfits := [kind for kind in kinds if not gpu.choice_in(kind)]):
        has = (f"{k.name} has {k.specification}" if gpu.least_gib else str(k) for k in misfits)
        raise InputError(f"'gpu' asks for {gpu}, but {', and '.join(has)}.", remedy)
    if small := [f"{k.name} has {k.specification}" for k in kinds if not size.is_in(k)]:
        raise InputError(f"it asks for {size}, but {', and '.join(small)}.", remedy)


def _with_fewest_gpus(gpu: Gpu, size: Size, kinds: Sequence[MachineType]) -> list[MachineType]:
    """Every GPU is paid for, so types with more than the fewest that are enough are left out."""
    enough = [kind for kind in kinds if gpu.choice_in(kind) and size.is_in(kind)]
    enough = [kind for kind in enough if not gpu.is_outsized_by(kind)] or enough
    fewest = min((kind.gpus for kind in enough), default=0)

    def order(kind: MachineType) -> tuple[float, int, int, str]:
        # Among models, the one with less memory is usually the cheaper.
        return 0 if gpu.words else round(kind.gpu_memory_gb), kind.vcpus, kind.memory_mib, kind.name

    return sorted((kind for kind in enough if kind.gpus == fewest), key=order)


def _lack(gpu: Gpu, size: Size, kinds: Sequence[MachineType], where: str) -> NoOffers:
    none = f"{where} has no machine type with"
    if not any(kind.gpus for kind in kinds):
        return NoOffers(f"{none} a GPU.", "Choose another region.")
    if not any(Gpu(gpu.words, memory_gb=gpu.memory_gb).is_in(kind) for kind in kinds):
        models = ", ".join(sorted({kind.model_name for kind in kinds if kind.gpus}))
        return NoOffers(
            f"{none} the GPU {gpu.model}.", f"Give 'gpu' a model that it has: {models}."
        )
    if not (right := [kind for kind in kinds if gpu.is_in(kind)]):
        return NoOffers(f"{none} {gpu}.", "Lower 'min-gpu-memory', or choose another region.")
    if (most := max(kind.gpus for kind in right)) < gpu.count:
        return NoOffers(f"{none} {gpu}.", f"Give 'gpu' a count of at most {most}.")
    return NoOffers(f"{none} {gpu} and {size}.", "Lower 'min-cpus' or 'min-memory'.")


def _nearest(gpu: Gpu, size: Size, kinds: Sequence[MachineType]) -> str:
    def distance(choice: Gpu, kind: MachineType) -> float:
        """Adds up the share that is missing of each thing that was asked for."""
        wanted_and_had = (
            (choice.count, kind.gpus),
            (choice.least_gib, kind.gpu_memory_gb),
            (size.vcpus, kind.vcpus),
            (size.memory_gb * 1024, kind.memory_mib),
        )
        missing = sum(1 - had / wanted for wanted, had in wanted_and_had if had < wanted)
        names = (" ".join(choice.words), " ".join(Gpu.named(kind.model).words))
        if choice.words and names[0] != names[1]:
            missing += 2 - SequenceMatcher(None, *names).ratio()
        return missing

    def rank(kind: MachineType) -> tuple[float, int, int]:
        return min(distance(choice, kind) for choice in gpu.choices), kind.gpus, kind.vcpus

    nearest = sorted((kind for kind in kinds if kind.gpus), key=rank)[:_NEAREST]
    listed = "; ".join(f"{kind.name} ({kind.specification})" for kind in nearest)
    return f" The nearest are: {listed}." if nearest else ""
