"""Every leased machine in an area. A place that fails does not hide the others."""

from collections.abc import Callable
from dataclasses import dataclass, field

from provisioner.context import Context
from provisioner.errors import ProvisionerError, explain
from provisioner.model import EC2, Area, Machine, Place, listed_despite
from provisioner.threads import gather


@dataclass
class Survey:
    machines: list[Machine] = field(default_factory=list)  # recently ended ones too
    searched: list[Place] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def places_in(context: Context, area: Area) -> tuple[list[Place], list[str]]:
    """The places, and what kept the list from being whole."""
    if not area.everywhere:
        return list(area.places), []
    said = ""
    for near in (place for place in area.places if place.backend == EC2):
        try:
            return list(dict.fromkeys([*area.places, *context.backend(near).all_places(near)])), []
        except ProvisionerError as error:
            said = str(error)
    return list(area.places), [f"The other regions could not be listed: {said}"]


def survey(
    context: Context, area: Area, on_found: Callable[[list[Machine]], None] = lambda _: None
) -> Survey:
    """on_found gets each place's machines as soon as they are known."""
    context.log.waiting("Looking for machines")
    places, problems = places_in(context, area)

    def search(place: Place) -> tuple[list[Machine], str | None]:
        try:
            machines, problem = context.backend(place).find(place), None
        except Exception as error:
            machines = listed_despite(error)
            problem = f"{place} could not be searched: {explain(error)}"
        on_found(machines)
        return machines, problem

    result = Survey(problems=problems)
    for place, (found, problem) in zip(places, gather(search, places), strict=True):
        result.machines.extend(found)
        if problem:
            result.problems.append(problem)
        else:
            result.searched.append(place)
    return result
