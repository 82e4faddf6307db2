"""Finds every leased machine in an area. A place that fails does not hide the others."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
    return _search(context, lambda: context.backend(place).find(place, run))


def search_ids(context: Context, place: Place, ids: Collection[str]) -> Listing:
    """Lists the machines with these ids that are in the place, and never raises either."""
    return _search(context, lambda: context.backend(place).find_ids(place, ids))


def _search(context: Context, find: Callable[[], list[Machine]]) -> Listing:
    try:
        machines = patiently(context.clock, find, on=Throttled)
    except Exception as error:
        return Listing(_under_the_current_name(context, machines_found_before(error)), error)
    return Listing(_under_the_current_name(context, machines), None)


def _under_the_current_name(context: Context, machines: Iterable[Machine]) -> list[Machine]:
    """Gives this repository's leases its current name, since it may have been renamed."""
    settings = context.settings

    def renamed(machine: Machine) -> Machine:
        lease = machine.lease
        if lease and lease.repository_id and lease.repository_id == settings.repository_id:
            return replace(machine, lease=replace(lease, repository=settings.repository))
        return machine

    return list(map(renamed, machines))


def all_places(context: Context, near: Place) -> list[Place]:
    return patiently(context.clock, lambda: context.backend(near).all_places(near), on=Throttled)


def places_in(context: Context, area: Area) -> tuple[list[Place], list[str]]:
    """Returns the area's places, and the problems that may have kept some out of that list."""
    if not area.everywhere:
        return list(area.places), []
    message = ""
    for near in (place for place in area.places if kind_of(place).can_list_places):
        try:
            return list(dict.fromkeys([*area.places, *all_places(context, near)])), []
        except ProvisionerError as error:
            # The search of that one place then tells of it.
            if area.is_out_of_reach(near, error):
                return list(area.places), []
            message = str(error)
    narrow = (
        f"To search only some, name them in {context.settings.front_end.name_of('aws-region')}."
    )
    return list(area.places), [f"The other regions could not be listed: {message} {narrow}"]


def survey(
    context: Context, area: Area, on_found: Callable[[list[Machine]], None] = lambda _: None
) -> Survey:
    """Searches all places side by side.

    on_found gets each one's machines as soon as they are known.
    """
    context.log.waiting("Looking for machines")
    places, problems = places_in(context, area)
    result = survey_places(context, area, places, on_found)
    return replace(result, problems=problems + result.problems)


def survey_places(
    context: Context,
    area: Area,
    places: Sequence[Place],
    on_found: Callable[[list[Machine]], None] = lambda _: None,
) -> Survey:
    """Surveys an area whose places are already known."""

    def search(place: Place) -> Listing:
        listing = search_place(context, place)
        on_found(listing.machines)
        return listing

    result = Survey()
    errors: dict[Place, Exception] = {}
    for place, (found, error) in zip(places, gather(search, places), strict=True):
        result.machines.extend(found)
        if error:
            errors[place] = error
        else:
            result.searched.append(place)
    result.closed = area.closed_places(errors, result.searched)
    if result.closed:
        context.log.info(left_out(result.closed))
    failed = {place: error for place, error in errors.items() if place not in result.closed}
    result.problems += [
        f"{', '.join(map(str, alike))} could not be searched: {why}"
        for why, alike in by_error(failed).items()
    ]
    return result


def by_error(errors: Mapping[Place, Exception]) -> dict[str, list[Place]]:
    """Groups places by their error's text, so that one expired login is not told for each."""
    grouped: dict[str, list[Place]] = {}
    for place, error in errors.items():
        grouped.setdefault(explain(error), []).append(place)
    return grouped


def left_out(closed: Iterable[Place]) -> str:
    return (
        f"Left out {', '.join(map(str, closed))}, where there is no login that may list machines."
    )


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
