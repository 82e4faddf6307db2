"""The tag conditions of the shipped IAM policy. A test holds them equal to iam/policy.json."""

from collections.abc import Mapping

TAGS_NEEDED_TO_LAUNCH = tuple(
    f"provisioner:{name}" for name in ("schema", "repository", "run", "label", "runner", "expires")
)
TAG_NEEDED_TO_END = "provisioner:schema"
CALLS_ON_LEASED_MACHINES = ("GetConsoleOutput", "TerminateInstances")


def requested_tags(launch: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Returns the tags that a launch asks for, by the kind of resource that gets them."""
    tags = {}
    for key, kind in launch.items():
        if key.startswith("TagSpecification.") and key.endswith(".ResourceType"):
            prefix = key.removesuffix("ResourceType")
            tags[kind] = {
                name: launch.get(f"{other.removesuffix('Key')}Value", "")
                for other, name in launch.items()
                if other.startswith(prefix) and other.endswith(".Key")
            }
    return tags


def may_launch(launch: Mapping[str, str]) -> bool:
    tags = requested_tags(launch)
    return all(
        name in tags.get(kind, {})
        for kind in ("instance", "volume")
        for name in TAGS_NEEDED_TO_LAUNCH
    )
