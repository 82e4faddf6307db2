"""Which machines are meant, and where to look, in any dialect.

Only labels and places are read, so that an entry which start refused does not stop a stop.
"""

from provisioner.inputs import keys, machulav, runs_on_list
from provisioner.inputs.fields import Fields, Form
from provisioner.model import EC2, Area, Place
from provisioner.selection import Rest, Selection

# The inputs that are read here, and that can be wrong without making an id or a label wrong.
LISTS = ("runs-on-list", "availability-zones-config")

_INSTANCE_ID = Form(r"i-[0-9a-z]{1,32}", "an instance id such as i-0123456789abcdef0")
_REGION_OR_ALL = Form(f"all|{keys.REGION.pattern}", f"{keys.REGION.described}, or 'all'")


def read_selection(inputs: Fields, region: str) -> Selection:
    ids = inputs.texts("ec2-instance-id", _INSTANCE_ID)
    given = inputs.texts("label", keys.LABEL)
    labels, unlabelled = set(given), 0
    for entry in runs_on_list.entries(inputs):
        own = entry.texts("runs-on", keys.LABEL)
        labels.update(own[:1])
        unlabelled += not own
    # Start made up the labels of unlabelled entries, and nothing here may tell us what they were.
    unknown = unlabelled > len(given) if "runs-on-list" in inputs else not given
    return Selection(
        area=read_area(inputs, region),
        ids=frozenset(ids),
        labels=frozenset(labels),
        rest=Rest.END_UNLESS_NEEDED if unknown and not ids else Rest.LEAVE,
    )


def read_area(inputs: Fields, region: str) -> Area:
    """The input's regions and every place in the list, whose entries need only name one."""
    named = inputs.texts("aws-region", _REGION_OR_ALL)
    regions = [name for name in named if name != "all"] or [region]
    regions += runs_on_list.regions(inputs) + machulav.regions(inputs)
    return Area(tuple(Place(EC2, name) for name in dict.fromkeys(regions)), "all" in named)
