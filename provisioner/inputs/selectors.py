"""Reads which machines are meant, and where to look for them.

Only labels and places are read, so that an entry which start refused does not make stop fail.
"""

from dataclasses import replace

from provisioner.backends.ec2 import declaration as ec2
from provisioner.backends.ec2.declaration import EC2
from provisioner.inputs import keys, machulav, runs_on_list
from provisioner.model import Area, DefaultPlaces, Place
from provisioner.model.selection import Selection, UnnamedMachines
from provisioner.runtime.text.fields import Fields, Form

# A mistake in one of these inputs does not make an id or a label wrong.
LISTS = ("runs-on-list", "availability-zones-config")

_MACHINE_ID = Form(
    r"(?a)i-[0-9a-z]{1,32}|provisioner-[0-9a-z-]{1,51}|[\w.@:-]{1,300}:[\w-]{1,64}",
    "an instance id such as i-0123456789abcdef0, or another id that 'provisioner list' shows",
)
_REGION_OR_ALL = Form(f"all|{ec2.REGION.pattern}", f"{ec2.REGION.described}, or 'all'")


def read_selection(inputs: Fields, home: DefaultPlaces) -> Selection:
    ids = inputs.texts("ec2-instance-id", _MACHINE_ID)
    given = inputs.texts("label", keys.LABEL)
    labels, unlabelled = set(given), 0
    for entry in runs_on_list.entries(inputs):
        own = entry.texts("runs-on", keys.LABEL)
        labels.update(own[:1])
        # Beside a label, an entry that only names a place only says where to look.
        unlabelled += not own and not (given and runs_on_list.names_only_places(entry))
    # Start made up the labels of unlabelled entries, and nothing here may tell us what they were.
    unknown = unlabelled > len(given) if "runs-on-list" in inputs else not given
    return Selection(
        area=read_area(inputs, home),
        ids=frozenset(ids),
        labels=frozenset(labels),
        rest=UnnamedMachines.END_UNLESS_NEEDED if unknown and not ids else UnnamedMachines.LEAVE,
    )


def home_of(inputs: Fields, home: DefaultPlaces) -> DefaultPlaces:
    return replace(home, region=next(iter(_regions(inputs)), home.region))


def read_area(inputs: Fields, home: DefaultPlaces) -> Area:
    """Returns the input's regions and the list's places.

    EC2 is left out if only others are named.
    """
    home = home_of(inputs, home)
    places = runs_on_list.places(inputs, home)
    places += [Place(EC2, name) for name in machulav.regions(inputs)]
    ids = inputs.texts("ec2-instance-id", _MACHINE_ID)
    on_ec2 = any(place.backend == EC2 for place in places) or any(i.startswith("i-") for i in ids)
    is_assumed = home.region_is_assumed and not _regions(inputs) and not on_ec2
    if on_ec2 or not places or "aws-region" in inputs:
        places = [Place(EC2, name) for name in _regions(inputs) or [home.region]] + places
    everywhere = "all" in inputs.texts("aws-region", _REGION_OR_ALL)
    assumed = (Place(EC2, home.region),) if everywhere and is_assumed else ()
    return Area(tuple(dict.fromkeys(places)), everywhere, assumed)


def _regions(inputs: Fields) -> list[str]:
    return [name for name in inputs.texts("aws-region", _REGION_OR_ALL) if name != "all"]
