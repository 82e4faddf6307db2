"""Reads which machines are meant, and where to look for them.

Only labels and places are read, so that an entry which start refused does not make stop fail.
"""

from provisioner.backends.ec2 import declaration as ec2
from provisioner.backends.ec2.source import EC2
from provisioner.inputs import keys, machine_ids, machulav, runs_on_list
from provisioner.inputs.bad_settings import BadSettings
from provisioner.inputs.unasked_places import with_logins_places
from provisioner.model import Area, DefaultPlaces, Place
from provisioner.model.lease import is_made_up
from provisioner.model.selection import Selection, UnnamedMachines
from provisioner.runtime.text.fields import Fields, Form

_REGION_OR_ALL = Form(f"all|{ec2.REGIONS.form.pattern}", f"{ec2.REGIONS.form.described}, or 'all'")


def read_selection(inputs: Fields, default_places: DefaultPlaces, bad: BadSettings) -> Selection:
    mistakes = BadSettings(put_off=bad.put_off)
    ids = machine_ids.read_ids(inputs, mistakes)
    given = mistakes.read_each(inputs, "label", keys.LABEL)
    labelled, unlabelled = set(), []
    for entry in mistakes.read_list(lambda: runs_on_list.entries(inputs)):
        if own := mistakes.read_each(entry, "runs-on", keys.LABEL):
            labelled.add(own[0])
        else:
            unlabelled.append(entry)
    area = with_logins_places(read_area(inputs, default_places, bad), inputs, default_places)
    if "runs-on-list" in inputs:
        others = [label for label in given if label.lower() not in map(str.lower, labelled)]
        unknown = mistakes.read(lambda: _has_unknown_labels(unlabelled, others, inputs), False)
        # The output 'ec2-instance-id' names every machine, unless one is on another back end.
        unknown &= not ids or any(place.backend != EC2 for place in area.places)
    else:
        unknown = not given and not ids
    for error in mistakes.errors:
        bad.add(error)
    # A selector that cannot be read must not pass for a missing one, which selects more.
    takes_the_rest = unknown and not mistakes.errors
    return Selection(
        area=area,
        ids=frozenset(ids),
        labels=frozenset(labelled.union(given)),
        rest=UnnamedMachines.END_UNLESS_NEEDED if takes_the_rest else UnnamedMachines.LEAVE,
    )


def _has_unknown_labels(unlabelled: list[Fields], labels: list[str], inputs: Fields) -> bool:
    """Returns whether start made up more labels for these entries than stop has been given."""
    is_selective = "label" in inputs or "ec2-instance-id" in inputs
    is_by_choice = "ec2-instance-id" in inputs or not all(map(is_made_up, labels))

    def only_says_where_to_look(entry: Fields) -> bool:
        if not is_selective or not runs_on_list.names_only_places(entry):
            return False
        return is_by_choice or not runs_on_list.launches_in_a_place(entry, inputs)

    return sum(not only_says_where_to_look(entry) for entry in unlabelled) > len(labels)


def read_regions(inputs: Fields, bad: BadSettings) -> list[str]:
    return bad.read_each(inputs, "aws-region", _REGION_OR_ALL)


def with_inputs_region(
    default_places: DefaultPlaces, inputs: Fields, bad: BadSettings
) -> DefaultPlaces:
    regions = [name for name in read_regions(inputs, bad) if name != "all"]
    return {**default_places, EC2: regions[0]} if regions else default_places


def read_area(inputs: Fields, default_places: DefaultPlaces, bad: BadSettings) -> Area:
    """Returns the input's regions, and the places of the list and of the ids.

    EC2 is left out if only others are named.
    """
    names = read_regions(inputs, bad)
    regions, everywhere = [name for name in names if name != "all"], "all" in names
    default_places = with_inputs_region(default_places, inputs, bad)
    default = Place(EC2, ec2.default_region(default_places))
    listed = runs_on_list.places(inputs, default_places, bad)
    listed += [Place(EC2, name) for name in bad.read_list(lambda: machulav.regions(inputs))]
    places = listed + machine_ids.places_of(inputs, listed, default_places, bad)
    on_ec2 = any(place.backend == EC2 for place in places)
    on_ec2 |= any(
        machine_ids.owner_of(each)[0].name == EC2 for each in machine_ids.read_ids(inputs, bad)
    )
    is_assumed = EC2 not in default_places and not on_ec2
    is_searched = on_ec2 or not places or "aws-region" in inputs
    if is_searched:
        places = [default, *(Place(EC2, name) for name in regions), *places]
    assumed = (default,) if everywhere and is_assumed else ()
    guessed = (default,) if is_searched and not (regions or on_ec2) else ()
    return Area(tuple(dict.fromkeys(places)), everywhere, assumed, bool(listed), guessed)
