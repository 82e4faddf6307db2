"""Finds every leased machine in an area. A place that fails does not hide the others."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from provisioner.backends import kind_of
from provisioner.errors import ProvisionerError, Throttled, explain
from provisioner.lifecycle.context import Context
from provisioner.model import Area, Machine, Place, State, machines_found_before
from provisioner.model.lease import Run
from provisioner.runtime.retry import patiently
from provisioner.runtime.threads import gather


@dataclass
class Survey:
    # This includes the machines that have recently ended.
    machines: list[Machine] = field(default_factory=list)
    searched: list[Place] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    closed: list[Place] = field(default_factory=list)  # Nobody named these, and they are denied.


class Listing(NamedTuple):
    machines: list[Machine]  # After an error, these are the ones that were found all the same.
    error: Exception | None


def search_place(context: Context, place: Place, run: Run | None = None) -> Listing:
    """Lists a place's leased machines, or only those of one run.

    It never raises, because not even a bug here may keep other places from being cleaned.
    """
    try:
        backend = context.backend(place)
        return Listing(
            patiently(context.clock, lambda: backend.find(place, run), on=Throttled), None
        )
    except Exception as error:
        return Listing(machines_found_before(error), error)


def places_in(context: Context, area: Area) -> tuple[list[Place], list[str]]:
    """Returns the area's places, and the problems that may have kept some out of that list."""
    if not area.everywhere:
        return list(area.places), []
    message = ""
    for near in (place for place in area.places if kind_of(place).can_list_places):
        try:
            return list(dict.fromkeys([*area.places, *context.backend(near).all_places(near)])), []
        except ProvisionerError as error:
            message = str(error)
    return list(area.places), [f"The other regions could not be listed: {message}"]


def survey(
    context: Context, area: Area, on_found: Callable[[list[Machine]], None] = lambda _: None
) -> Survey:
    """Searches all places side by side.

    on_found gets each one's machines as soon as they are known.
    """
    context.log.waiting("Looking for machines")
    places, problems = places_in(context, area)

    def search(place: Place) -> Listing:
        listing = search_place(context, place)
        on_found(listing.machines)
        return listing

    result = Survey(problems=problems)
    errors: dict[Place, Exception] = {}
    for place, (found, error) in zip(places, gather(search, places), strict=True):
        result.machines.extend(found)
        if error:
            errors[place] = error
        else:
            result.searched.append(place)
    result.closed = area.closed_places(errors, result.searched)
    if result.closed:
        names = ", ".join(map(str, result.closed))
        context.log.info(f"Left out {names}, where these credentials may not list machines.")
    result.problems += [
        f"{place} could not be searched: {explain(error)}"
        for place, error in errors.items()
        if place not in result.closed
    ]
    return result


def live_machines(found: Survey, repository: str | None) -> list[Machine]:
    """Returns the repository's machines that have not ended, or every repository's for None.

    The oldest comes first. One whose lease cannot be read is included, since it may be anyone's.
    """
    return [
        machine
        for machine in sorted(found.machines, key=lambda machine: machine.launched_at)
        if machine.state is not State.ENDED
        and (repository is None or not machine.lease or machine.lease.belongs_to(repository))
    ]
