"""Checks the two inputs that are EC2's own JSON, so that a launch is not the first to object."""

import difflib
import json
from collections.abc import Collection, Mapping

from provisioner.backends.ec2 import declaration as ec2
from provisioner.runtime.text.fields import Fields, Form, Warn

_SWITCH = Form("enabled|disabled", "enabled or disabled")
_JSON_TRUTH = Form("(?i)true|false", "true or false")
_WORD = Form(r"[!-~]{1,2048}", "one word")
# Each field has a form if it is text, and otherwise its type.
_Kinds = Mapping[str, Form | type[int] | type[bool] | None]
_MAPPING: _Kinds = {"DeviceName": ec2.DEVICE, "VirtualName": _WORD, "Ebs": None, "NoDevice": None}
_VOLUME: _Kinds = {
    **dict.fromkeys(("VolumeSize", "Iops", "Throughput", "VolumeInitializationRate"), int),
    **dict.fromkeys(("DeleteOnTermination", "Encrypted"), bool),
    **dict.fromkeys(("VolumeType", "SnapshotId", "KmsKeyId", "OutpostArn"), _WORD),
}
_METADATA: _Kinds = {
    "HttpTokens": Form("required|optional", "required or optional"),
    "HttpPutResponseHopLimit": int,
    "HttpEndpoint": Form("enabled", "enabled: the machine reads its boot script from there"),
    "HttpProtocolIpv6": _SWITCH,
    "InstanceMetadataTags": _SWITCH,
}


def read_block_devices(inputs: Fields, warn: Warn) -> str:
    example = '{"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": 64}}'
    mappings = []
    for item in inputs.mappings("block-device-mappings", "block-device-mappings item", example):
        mapping = _read(item, _MAPPING, warn)
        if "DeviceName" not in mapping:
            raise item.error("DeviceName", "is missing", f"Give {ec2.DEVICE.described}")
        if "nodevice" in item or "nodevice" in item.empty:
            mapping["NoDevice"] = ""
        for volume in item.mappings("ebs", f"{item.where} Ebs", '{"VolumeSize": 64}'):
            ebs = mapping["Ebs"] = {"DeleteOnTermination": True} | _read(volume, _VOLUME, warn)
            if not ebs["DeleteOnTermination"]:
                warn(f"{item.where} the volume outlives the machine, and nothing here deletes it.")
        mappings.append(mapping)
    return json.dumps(mappings)


def read_metadata_options(inputs: Fields, warn: Warn) -> str:
    options: dict[str, object] = {}
    for item in inputs.mappings(
        "metadata-options", "metadata-options", '{"HttpTokens": "optional"}'
    ):
        options |= _read(Fields("metadata-options:", item.values), _METADATA, warn)
    return json.dumps(options)


def object_to_unknown_key(given: Fields, key: str, known: Collection[str], warn: Warn) -> None:
    """Refuses a misspelling, which could leave a disk unencrypted or a machine elsewhere."""
    names, bare = {name.lower(): name for name in known}, key[:64].replace("-", "")
    for close in difflib.get_close_matches(bare, names, n=1, cutoff=0.8):
        raise given.error(key, "is unknown", f"Write it as '{names[close]}'")
    warn(f"{given.where} {key!r} is unknown and ignored. The keys are {', '.join(known)}.")


def _read(given: Fields, kinds: _Kinds, warn: Warn) -> dict[str, object]:
    names = {name.lower(): name for name in kinds}
    read: dict[str, object] = {}
    for key in given.values:
        name = names.get(key.replace("-", ""))
        if name is None:
            object_to_unknown_key(given, key, kinds, warn)
        elif isinstance(kind := kinds[name], Form):
            read[name] = given.text(key, kind)
        elif kind is bool:
            read[name] = (given.text(key, _JSON_TRUTH) or "").lower() == "true"
        elif kind is int:
            read[name] = given.number(key, 0, most=1_000_000)
    return read
