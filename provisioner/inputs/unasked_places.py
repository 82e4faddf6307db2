"""The places that a teardown searches although its inputs do not name them.

One that passed without looking there would leave a machine or its disk to be billed.
"""

from collections.abc import Callable
from dataclasses import replace

from provisioner.backends import kind_of
from provisioner.backends.ec2.declaration import EC2
from provisioner.backends.gce.declaration import GCE, NO_PROJECT
from provisioner.backends.gce.declaration import places as google_places
from provisioner.inputs import runs_on_list
from provisioner.inputs.bad_settings import BadSettings
from provisioner.model import Area, DefaultPlaces, Place
from provisioner.runtime.text.fields import Fields

_SSH_INPUTS = ("ssh-config", "ssh-key", "ssh-gateway-key", "ssh-known-hosts")


def with_logins_project(area: Area, inputs: Fields, home: DefaultPlaces) -> Area:
    """Only a list can name a Google project, so with none, that of the login is searched."""
    [project] = google_places(Fields(inputs.where, {}), home)
    if "runs-on-list" in inputs or project.name == NO_PROJECT or project in area.places:
        return area
    return replace(area, places=(*area.places, project), guessed=(*area.guessed, project))


def with_every_region(area: Area, inputs: Fields, home: DefaultPlaces) -> Area:
    """A reaper cannot know where the starts have been, so only 'aws-region' narrows its search."""
    if "aws-region" in inputs:
        return area
    area, default = replace(area, everywhere=True), Place(EC2, home.region)
    if default in area.guessed or not any(place.backend == EC2 for place in area.places):
        return replace(
            area,
            places=tuple(dict.fromkeys((default, *area.places))),
            assumed=(default,) if home.region_is_assumed else (),
            guessed=tuple(dict.fromkeys((default, *area.guessed))),
        )
    return area


def with_places_of_file(
    area: Area, inputs: Fields, file: Fields, home: DefaultPlaces, warn: Callable[[str], None]
) -> Area:
    """Adds the places of the runners file, which from then on count as named."""
    mistakes = BadSettings(put_off=True)
    places = runs_on_list.places(file, home, mistakes)
    for error in mistakes.errors:
        warn(f"A part of the runners file cannot be read, so its places are not searched. {error}")
    can_log_in = any(name in inputs for name in _SSH_INPUTS)
    named = [place for place in places if can_log_in or not kind_of(place).lends_machines]
    # With any EC2 entry, a login to AWS is needed.
    needs_aws = any(place.backend == EC2 for place in named)
    return replace(
        area,
        places=tuple(dict.fromkeys([*area.places, *named])),
        assumed=tuple(place for place in area.assumed if place not in named),
        guessed=tuple(
            place
            for place in area.guessed
            if place not in named and (place.backend == GCE or not needs_aws)
        ),
    )
