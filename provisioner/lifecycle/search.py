"""Finds every leased machine in an area. A place that fails does not hide the others."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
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
    asked_at = context.clock.now()
    listing = _search(context, place, lambda: context.backend(place).find(place, run))
    if context.keeps_books_for(place) and not (run or listing.error):
        sightings = context.journal.sightings
        sightings.note_whole_place(place, listing.machines, asked_at, context.clock.now())
    return listing


def search_ids(context: Context, place: Place, ids: Collection[str]) -> Listing:
    """Lists the machines with these ids that are in the place, and never raises either."""
    return _search(context, place, lambda: context.backend(place).find_ids(place, ids))


def _search(context: Context, place: Place, find: Callable[[], list[Machine]]) -> Listing:
    try:
        machines = patiently(context.clock, find, on=Throttled)
    except Exception as error:
        return Listing(_under_the_current_name(context, machines_found_before(error)), error)
    if context.keeps_books_for(place):
        context.journal.sightings.note_listed(machines, context.clock.now())
    return Listing(_under_the_current_name(context, machines), None)


def _under_the_current_name(context: Context, machines: Iterable[Machine]) -> list[Machine]:
    settings = context.settings
    return under_current_names(machines, {settings.repository_id: settings.repository})


def under_current_names(machines: Iterable[Machine], names: Mapping[str, str]) -> list[Machine]:
    """Gives each lease the name that is known for its repository's id, in case of a rename."""

    def renamed(machine: Machine) -> Machine:
        lease = machine.lease
        if lease and lease.repository_id and (name := names.get(lease.repository_id)):
            return replace(machine, lease=replace(lease, repository=name))
        return machine

    return list(map(renamed, machines))


def regions_beside(
    context: Context, places: Iterable[Place]
) -> Iterator[tuple[Place, list[Place] | ProvisionerError]]:
    """Asks each back end that has regions for all of them, at its first place that answers.

    Yields the place that was asked last, and the regions or the error.
    """
    by_backend: dict[str, list[Place]] = {}
    for place in (place for place in places if kind_of(place).has_regions):
        by_backend.setdefault(place.backend, []).append(place)
    for own in by_backend.values():
        for near in own:
            if isinstance(answer := _regions_at(context, near), list):
                break
        yield near, answer


def _regions_at(context: Context, near: Place) -> list[Place] | ProvisionerError:
    try:
        return patiently(
            context.clock, lambda: context.backend(near).all_places(near), on=Throttled
        )
    except ProvisionerError as error:
        return error


def places_in(context: Context, area: Area) -> tuple[list[Place], list[str]]:
    """Returns the area's places, and the problems that may have kept some out of that list."""
    places, problems = list(area.places), []
    for near, answer in regions_beside(context, area.places if area.everywhere else ()):
        if isinstance(answer, list):
            places += answer
        # The search of a place that is out of reach tells of it.
        elif not any(
            area.is_out_of_reach(p, answer) for p in area.places if p.backend == near.backend
        ):
            key = context.settings.front_end.name_of(kind_of(near).place_key.name)
            problems.append(
                f"The other regions could not be listed: {answer} "
                f"To search only some, name them in {key}."
            )
    return list(dict.fromkeys(places)), problems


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
