"""Decides what becomes of a key that is not ours.

People pass whole matrix rows, so most are ignored. But one that says where the machine is to be,
what it is, or what it may cost is refused, since ignoring it would buy something else.
"""

import difflib
import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from provisioner.backends import KINDS
from provisioner.backends import key as kinds
from provisioner.backends.common_keys import COMMON_KEYS, LIFETIME_KEYS
from provisioner.errors import InputError
from provisioner.inputs.keys import DECLARED, MACHULAV_NAMES, MAX_MACHINES
from provisioner.runtime.text.fields import DURATION_PART, Fields, Warn, truth_of


@dataclass(frozen=True)
class _Meaning:
    """This is one thing that decides a purchase, as we and other runner tools name it."""

    matter: str  # Our key for it has this in its "decides".
    words: str  # These are the others' keys, without their hyphens or a cloud's name in front.
    value: str  # A row's own key of such a name, as in "disk: ssd", does not begin like this.

    def key_on(self, backend: str) -> str | None:
        return next((key.name for key in _deciding(backend) if self.matter in key.decides), None)


_NUMBER = r"(/dev/\w+:|\$)?\.?[0-9]"
_LOCATION = r"[a-z]+-[a-z-]+-?[0-9]"
_MARKET = r"true|false|yes|no|on|off|only|auto|spot|standard|preempt|price|lowest|capacity"
_MEANINGS = (
    _Meaning("region", "region regions regionname location", _LOCATION),
    _Meaning(
        "zone",
        "zone zones az availabilityzone availabilityzones machinezone",
        _LOCATION,
    ),
    _Meaning(
        "subnet",
        "subnet subnets subnetid subnetids subnetwork vpc vpcid vpcname",
        ".",
    ),
    _Meaning(
        "firewall",
        "securitygroup securitygroups securitygroupid securitygroupids sg",
        ".",
    ),
    _Meaning("project", "projectid", "."),
    _Meaning(
        "market",
        "spot usespot preemptible spotinstance spotpolicy ondemand market markettype capacitytype "
        "provisioningmodel",
        _MARKET,
    ),
    _Meaning(
        "disk",
        "disk disksize disksizegb diskgb hdd hddsize volume volumesize rootvolumesize "
        "rootdevicesize bootdisksize storage",
        _NUMBER,
    ),
    _Meaning("price", "maxprice spotprice maxspotprice spotmaxprice", _NUMBER),
    _Meaning("cost", "budget maxbudget maxspend costlimit", _NUMBER),
    _Meaning(
        "lifetime",
        "lifetime timebomb ttl maxduration maxruntime maxrunduration maxinstancelifetime",
        _NUMBER,
    ),
    _Meaning("idle time", "idleduration idleminutes idlettl", _NUMBER),
    _Meaning("number", "maxrunners maxinstances", _NUMBER),
    _Meaning("type", "instancetype instancetypes machinetype", r"\w+[.-]\w"),
    _Meaning("image", "ami amiid imageid machineimage", "."),
)
_CLOUD = re.compile("^(aws|ec2|gcp|gce|google|cloud)-")
_OTHER_WORDS = {name: key for key, name in MACHULAV_NAMES.items()} | {
    "aws-image": "aws-ami",
    **dict.fromkeys(("instance-type", "aws-instance-type"), "aws-type"),
    "sudo": "runner-sudo",
    **dict.fromkeys(("gpus", "accelerator", "accelerators"), "gpu"),
    **dict.fromkeys(("label", "labels"), "runs-on"),
    **dict.fromkeys(("memory", "ram"), "min-memory"),
    **dict.fromkeys(("cpu", "cpus", "vcpus"), "min-cpus"),
    **dict.fromkeys(("gpu-memory", "vram"), "min-gpu-memory"),
}
# These limits mean nothing for a machine that is not billed.
_OF_MONEY = {"price", "cost", "number"}


def nearest_key(key: str) -> str | None:
    """Returns the key of ours that was probably meant."""
    if key in _OTHER_WORDS:
        return _OTHER_WORDS[key]
    bare = {ours.replace("-", ""): ours for ours in DECLARED}
    close = difflib.get_close_matches(key[:64].replace("-", ""), bare, n=1, cutoff=0.85)
    return bare[close[0]] if close else None


def check_file(fields: Fields, backend: str) -> None:
    """A file is written for us alone, so each of its keys must be ours."""
    for key in [*fields.values, *fields.empty, *fields.none]:
        if key not in DECLARED:
            meaning = _meaning_of(key)
            meant = (meaning and meaning.key_on(backend)) or nearest_key(key)
            listed = "Remove it. docs/reference.md lists the keys"
            remedy = f"Write {line_for(meant, fields, key)}" if meant else listed
            raise fields.error(key, "is not a key of a runners file", remedy)


def check_row(fields: Fields, backend: str, given: Collection[str]) -> None:
    """Refuses a key that would decide this back end's purchase, unless ours is given too."""
    for key, meant in decisive_keys(fields, backend, known=DECLARED):
        if not is_given(meant, given):
            raise ignored(fields, key, f"Write {line_for(meant, fields, key)}")


def warn_of_near_misses(fields: Fields, warn: Warn) -> None:
    for key in fields.values:
        if key not in DECLARED and (meant := nearest_key(key)) and meant not in fields:
            warn(f"{fields.where} {key!r} is unknown and ignored. Did you mean {meant!r}?")


def decisive_keys(
    fields: Fields, backend: str, known: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Yields each unknown key that would decide this back end's purchase, with our key for it."""
    for key in (key for key in fields.values if key not in known):
        meaning = _meaning_of(key)
        if meaning and not re.match(meaning.value, _first_word(fields, key)):
            continue
        meant = meaning.key_on(backend) if meaning else nearest_key(key)
        if meant and DECLARED[meant] in _deciding(backend):
            yield key, meant


def is_given(key: str, given: Collection[str]) -> bool:
    return any(name in given for name in (LIFETIME_KEYS if key in LIFETIME_KEYS else [key]))


def ignored(fields: Fields, key: str, remedy: str) -> InputError:
    return fields.error(key, "would be ignored, and you would get another machine", remedy)


def line_for(ours: str, fields: Fields, key: str) -> str:
    """Returns our key with the value of the user's, or with an example if that would not fit."""
    declared, value = DECLARED[ours], fields.values.get(key)
    text = value if isinstance(value, str) else json.dumps(value)
    match declared:
        case kinds.OneValue() | kinds.ManyValues():
            fits = re.fullmatch(declared.form.pattern, text)
            return f"'{ours}: {text if fits else declared.example}'"
        case kinds.Duration():
            return f"'{ours}: {text if DURATION_PART.fullmatch(text) else declared.example}'"
        case kinds.Number() if text.isdecimal():
            return f"'{ours}: {text}'"
        case kinds.TrueOrFalse() if truth_of(text) is not None and "demand" not in key:
            return f"'{ours}: {text}'"
        case kinds.TrueOrFalse():
            return f"'{ours}: true' or '{ours}: false'"
    return f"it as '{ours}'"


def _meaning_of(key: str) -> _Meaning | None:
    word = _CLOUD.sub("", key).replace("-", "")
    return next((meaning for meaning in _MEANINGS if word in meaning.words.split()), None)


def _deciding(backend: str) -> list[kinds.Key]:
    """Returns our keys that decide a purchase on this back end."""
    kind = KINDS[backend]
    keys = [key for key in (*kind.keys, *COMMON_KEYS, MAX_MACHINES) if key.decides]
    return [key for key in keys if kind.is_billed or _OF_MONEY.isdisjoint(key.decides)]


def _first_word(fields: Fields, key: str) -> str:
    return str(fields.values[key]).lower().lstrip("['\" ")
