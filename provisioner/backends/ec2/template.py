"""The CloudFormation template that init deploys, and how an older stack gains its newer parts."""

from pathlib import Path
from typing import Any

import yaml

_NAME, _HERE = "github-oidc-role.yml", Path(__file__).parent
# The repository has the template once, in iam/. Building the package puts a copy here.
TEMPLATE = _HERE / _NAME if (_HERE / _NAME).exists() else _HERE.parents[2] / "iam" / _NAME
# The names of the parts that an older stack may lack begin with these.
_NEWER = ("Store", "Backstop", "Webhook", "Organization", "Shell")


def with_the_newer_parts(theirs: str) -> str:
    """Returns a stack's own template with what it lacks added. What its owner changed stays.

    The template is handled as YAML's nodes, since it may have CloudFormation's tags, such as !Ref.
    """
    ours: Any = yaml.compose(TEMPLATE.read_text(encoding="utf-8"))
    whole: Any = yaml.compose(theirs)
    for name in ("Parameters", "Conditions", "Resources", "Outputs"):
        section, new = _items(whole)[name], _items(ours)[name]
        lacking = {key for key in _items(new) if key.startswith(_NEWER)} - _items(section).keys()
        section.value += [(key, value) for key, value in new.value if key.value in lacking]
        # CloudFormation would read text that begins with a brace as JSON.
        whole.flow_style = section.flow_style = False
    return str(yaml.serialize(whole, width=1000))


def _items(mapping: yaml.MappingNode) -> dict[str, yaml.MappingNode]:
    return {key.value: value for key, value in mapping.value}
