"""The places that a teardown searches although its inputs do not name them.

One that passed without looking there would leave a machine or its disk to be billed.
"""

from collections.abc import Callable
from dataclasses import replace

from provisioner.backends import kind_of
from provisioner.backends.ec2.declaration import default_region
from provisioner.backends.ec2.source import EC2
from provisioner.inputs import runs_on_list
from provisioner.inputs.bad_settings import BadSettings
from provisioner.model import Area, DefaultPlaces, Place
from provisioner.runtime.text.fields import Fields


def with_logins_places(area: Area, inputs: Fields, default_places: DefaultPlaces) -> Area:
    """Only a list can name a place outside EC2, so with none, those of the logins are searched."""
    if "runs-on-list" in inputs:
        return area
    own = [Place(backend, name) for backend, name in default_places.items() if backend != EC2]
    more = [place for place in own if place not in area.places]
    return replace(area, places=(*area.places, *more), guessed=(*area.guessed, *more))


def with_every_region(area: Area, inputs: Fields, default_places: DefaultPlaces) -> Area:
    """A reaper cannot know where the starts have been, so only 'aws-region' narrows its search."""
    if "aws-region" in inputs:
        return area
    area, default = replace(area, everywhere=True), Place(EC2, default_region(default_places))
    if default in area.guessed or not any(place.backend == EC2 for place in area.places):
        return replace(
            area,
            places=tuple(dict.fromkeys((default, *area.places))),
            assumed=() if EC2 in default_places else (default,),
            guessed=tuple(dict.fromkeys((default, *area.guessed))),
        )
    return area


def with_places_of_file(
    area: Area,
    inputs: Fields,
    file: Fields,
    default_places: DefaultPlaces,
    warn: Callable[[str], None],
) -> Area:
    """Adds the places of the runners file, which from then on count as named."""
    mistakes = BadSettings(put_off=True)
    places = runs_on_list.places(file, default_places, mistakes)
    for error in mistakes.errors:
        warn(f"A part of the runners file cannot be read, so its places are not searched. {error}")
    # A reaper that was given no login for a host is not meant to reach it.
    named = [
        place
        for place in places
        if not (kind := kind_of(place)).needs_its_place or any(x in inputs for x in kind.inputs)
    ]
    tried = [place for place in places if place not in named and kind_of(place).may_be_logged_in]
    # With any EC2 entry, a login to AWS is needed.
    needs_aws = any(place.backend == EC2 for place in named)
    return replace(
        area,
        places=tuple(dict.fromkeys([*area.places, *named, *tried])),
        assumed=tuple(place for place in area.assumed if place not in named),
        guessed=tuple(
            place
            for place in (*area.guessed, *tried)
            if place not in named and (place.backend != EC2 or not needs_aws)
        ),
    )
