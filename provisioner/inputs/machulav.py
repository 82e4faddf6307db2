"""Reads one machine from flat inputs: those of machulav/ec2-github-runner, or just 'gpu'.

With 'ec2-instance-type' the defaults are that action's, and otherwise ours.
"""

import re
from dataclasses import replace

from provisioner.backends import common_keys as common
from provisioner.backends.ec2 import declaration as ec2
from provisioner.backends.ec2.source import EC2, Disk, Ec2Source
from provisioner.backends.key import SIZE, Texts
from provisioner.inputs import blanks, keys
from provisioner.inputs.ec2_json import (
    object_to_unknown_key,
    read_block_devices,
    read_metadata_options,
)
from provisioner.model import Limits, Market, Place, Request, RunnerSetup
from provisioner.model.defaults import FOR_AN_ENTRY, FOR_MACHULAV
from provisioner.model.lease import Run
from provisioner.runtime.text.credentials import UNSET_SECRET_HINT
from provisioner.runtime.text.fields import Fields, Form, Warn, as_list, quote_value, trim, truth_of

# machulav's timeout begins only once the instance runs and a pause of 30 s is over.
_BEFORE_THE_TIMEOUT_S = 60
# A wrapper action forwards one of these for an input that its own caller left out.
_BLANKS = ("[]", "{}", "false", "null")
_MARKET = Form("(?ai)spot|on[-_ ]?demand", "spot, or nothing for on-demand")
_VOLUME_TYPE = Form("(?ai)standard|[a-z]{2}[0-9]", "an EBS volume type such as gp3")
_USER = Form(r"(?a)\w[\w.@-]{0,63}", "the name of a user of the image")
_FOLDER = Form(r"[^\x00-\x1f]{1,1000}", "a path on the machine")
_PACKAGE = Form(r"(?a)[\w@][\w.+:=~/@*-]{0,200}", "the name of a package")


def machine_inputs(inputs: Fields) -> list[str]:
    return [key for key in keys.MACHINE_INPUTS if (inputs.text(key) or "[]").lower() not in _BLANKS]


def uses_flat_inputs(inputs: Fields) -> bool:
    return "runs-on-list" not in inputs and ("gpu" in inputs or bool(machine_inputs(inputs)))


def with_input_names(inputs: Fields, requests: list[Request]) -> list[Request]:
    """Makes later messages name these inputs, and not the keys of a list that the user lacks."""
    if not uses_flat_inputs(inputs):
        return requests
    names = tuple(keys.MACHULAV_NAMES.items())
    return [
        replace(request, sources=tuple(replace(s, input_names=names) for s in request.sources))
        for request in requests
    ]


def read_request(inputs: Fields, run: Run, region: str, warn: Warn) -> Request:
    types, gpu = ec2.TYPES.under("ec2-instance-type").read(inputs), common.GPU.read(inputs)
    if not types and not gpu:
        raise inputs.error(
            "ec2-instance-type",
            "is empty, so there is nothing to launch",
            f"Give {ec2.TYPES.form.described}, or a model in 'gpu'. {UNSET_SECRET_HINT}",
        )
    as_service = _flag(inputs, "run-runner-as-service", warn)
    defaults = FOR_MACHULAV if types else FOR_AN_ENTRY
    one_job = defaults.one_job and not as_service
    if "use-jit" in inputs:
        one_job = _flag(inputs, "use-jit", warn)
    if one_job and as_service:
        raise inputs.error("run-runner-as-service", "cannot go with 'use-jit'", "Remove one")
    if (hold_s := common.HOLD_ON_FAILURE.read(inputs) or 0) and not one_job:
        problem = "needs a runner that takes one job"
        raise inputs.error(common.HOLD_ON_FAILURE.name, problem, "Set 'use-jit: true'")
    setup = read_setup(inputs, warn)
    setup = replace(
        setup,
        user=setup.user or defaults.user,
        follows_cd=defaults.follows_cd,
        as_service=as_service,
    )
    block_devices = read_block_devices(inputs, warn)
    spot = (inputs.text("market-type", _MARKET) or "").lower() == "spot"
    boot_s = _boot_s(inputs, warn)
    source = Ec2Source(
        place=Place(EC2, region),
        limits=Limits(
            lifetime_s=common.MAX_LIFETIME.read(inputs) or defaults.lifetime_s,
            idle_s=common.IDLE_TIMEOUT.read(inputs) or defaults.idle_s,
            boot_s=boot_s or defaults.boot_s,
            bare_metal_boot_s=boot_s or defaults.bare_metal_boot_s,
            hold_s=hold_s,
        ),
        setup=setup,
        gpu=gpu,
        max_cost=common.MAX_COST.read(inputs),
        max_hourly_price=common.MAX_HOURLY_PRICE.read(inputs),
        pre_runner_script=common.PRE_RUNNER_SCRIPT.read(inputs),
        tags=_tags(inputs, warn),
        types=types,
        markets=(Market.SPOT if spot else Market.ON_DEMAND,),
        disk=_disk(inputs) if block_devices == "[]" else None,
        instance_profile=ec2.PROFILE.under("iam-role-name").read(inputs),
        block_devices=block_devices,
        metadata_options=read_metadata_options(inputs, warn),
    )
    listed_zones = _zones(inputs)
    blanks.check_machulavs(inputs, listed_zones, warn)
    zones = listed_zones or [Fields(inputs.where, {})]
    return Request(
        labels=keys.LABEL_INPUT.read(inputs) or (run.new_label(),),
        sources=tuple(dict.fromkeys(_in_zone(source, zone, inputs, warn) for zone in zones)),
        one_job=one_job,
        wait_s=keys.CAPACITY_WAIT.read(inputs) or defaults.capacity_wait_s,
        common_labels=not one_job,
        allow_forks=bool(keys.ALLOW_FORKS.read(inputs)),
    )


def read_setup(inputs: Fields, warn: Warn) -> RunnerSetup:
    return RunnerSetup(
        user=inputs.text("run-runner-as-user", _USER) or "",
        runner_dir=inputs.text("runner-home-dir", _FOLDER) or "",
        packages=_packages(inputs),
        verbose=_flag(inputs, "runner-debug", warn),
    )


def regions(inputs: Fields) -> list[str]:
    return [region for zone in _zones(inputs) for region in ec2.REGIONS.under("region").read(zone)]


def _zones(inputs: Fields) -> list[Fields]:
    example = '{"imageId": "ami-0123", "subnetId": "subnet-0123", "securityGroupId": "sg-0123"}'
    items = inputs.mappings("availability-zones-config", "availability-zones-config item", example)
    return [
        Fields(
            item.where,
            {key.replace("-", ""): item.values.get(key) for key in [*item.values, *item.empty]},
        ).clearing_none()
        for item in items
    ]


def _in_zone(source: Ec2Source, zone: Fields, inputs: Fields, warn: Warn) -> Ec2Source:
    """Applies one zone's item. What it leaves out comes from the inputs."""
    for key in zone.values.keys() - blanks.ZONE_KEYS.keys():
        object_to_unknown_key(zone, key, blanks.ZONE_KEYS.values(), warn)
    region = zone.text("region", ec2.REGIONS.form) or source.place.name

    def ids(key: str, name: str, ours: Texts) -> tuple[str, ...]:
        takes_default_group = key == "securitygroupid" and "subnetid" in zone.none
        if key in zone or key in zone.none or takes_default_group:
            return ours.under(key).read(zone)
        inherited = ours.under(name).read(inputs)
        if inherited and region != source.place.name:
            raise ec2.lacks_own_id(zone, blanks.ZONE_KEYS[key], source.place.name, region)
        return inherited

    image = ec2.IMAGE.under("imageid").read(zone)
    if image is None and "imageid" not in zone.none:
        image = ec2.IMAGE.under("ec2-image-id").read(inputs)
        if image and image.startswith("ami-") and region != source.place.name:
            raise ec2.lacks_own_id(zone, "imageId", source.place.name, region)
    return replace(
        source,
        place=Place(EC2, region),
        image=image or "",
        subnets=ids("subnetid", "subnet-id", ec2.SUBNETS),
        security_groups=ids("securitygroupid", "security-group-id", ec2.GROUPS),
    )


def _flag(inputs: Fields, key: str, warn: Warn) -> bool:
    """Reads a flag as machulav's action does, which takes anything but true as off."""
    value = (inputs.text(key) or "false").lower()
    # Whoever writes yes here counts on a machine that no second job gets.
    if key == "use-jit" and value != "true" and (truth_of(value) or value == "1"):
        remedy = "Write 'use-jit: true' for a runner that takes one job, or else 'use-jit: false'"
        raise inputs.error(key, f"is {quote_value(value)}, which would count as off", remedy)
    if value not in ("true", "false"):
        warn(
            f"{inputs.where} '{key}' is {quote_value(value)}, which counts as off. "
            "Give true or false."
        )
    return value == "true"


def _boot_s(inputs: Fields, warn: Warn) -> int | None:
    """Returns the boot timeout, or None where the default applies."""
    key = "startup-timeout-minutes"
    value = inputs.text(key) or "0"
    match = re.match(r"[0-9]{1,5}(\.[0-9]+)?", value)
    if match is None:
        warn(
            f"{inputs.where} '{key}' is {quote_value(value)}, so the default is used. "
            "Give a number."
        )
    seconds = round(float(match[0]) * 60) if match else 0
    return seconds + _BEFORE_THE_TIMEOUT_S if seconds else None


def _disk(inputs: Fields) -> Disk | None:
    size = re.fullmatch(SIZE.pattern, inputs.text("ec2-volume-size", SIZE) or "")
    kind = inputs.text("ec2-volume-type", _VOLUME_TYPE)
    if not size and not kind:
        return None
    device = inputs.text("ec2-device-name", ec2.DEVICE)
    return Disk(int(size[1]) if size else None, device, kind and kind.lower())


def _tags(inputs: Fields, warn: Warn) -> tuple[tuple[str, str], ...]:
    tags = dict(common.TAGS.under("aws-resource-tags").read(inputs))
    if tags.pop("Label", None) not in (None, inputs.text("label")):
        warn(
            f"{inputs.where} 'aws-resource-tags' sets Label, which gets the runner's label instead."
        )
    return tuple(tags.items())


def _packages(inputs: Fields) -> tuple[str, ...]:
    """Reads the packages. As in cloud-init, one can also be a pair of a name and a version."""
    names: list[str] = []
    for item in as_list(inputs.tree("packages")):
        parts = [
            trim(part) if isinstance(part, str) else quote_value(part) for part in as_list(item)
        ]
        names += "=".join(parts).replace(",", " ").split()
    return Fields(inputs.where, {"packages": [*names]}).texts("packages", _PACKAGE)
