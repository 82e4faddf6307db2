"""The schema that editors use: it equals the code, and judges a list as the reader does."""

import json
import re

import pytest
import yaml
from jsonschema import Draft7Validator

from provisioner.backends import key as kinds
from provisioner.errors import InputError
from provisioner.inputs.blanks import NEVER_EMPTY
from provisioner.inputs.keys import DECLARED, ENTRY_KEYS
from provisioner.inputs.order import read_order
from provisioner.inputs.schema import FILE_NAME, schema_text
from provisioner.model.lease import Run
from provisioner.runtime.text.fields import Fields
from tests.rig.needs import ROOT

TEXT = (ROOT / "provisioner" / FILE_NAME).read_text()
SCHEMA = Draft7Validator(json.loads(TEXT))
BASES = {
    "gcp": {"gcp-type": "n1-standard-8"},
    "k8s": {"k8s-namespace": "ci", "k8s-image": "ubuntu:24.04"},
    "slurm": {"slurm-host": "login"},
    "ssh": {"ssh-host": "gpu-1"},
    "keep": {"ssh-host": "gpu-1"},
}


def with_key(name, value):
    return [{"runs-on": "a", **BASES.get(name.split("-")[0], {"gpu": "L4"}), name: value}]


def is_read(listed):
    warnings = []
    inputs = Fields("Input", {"runs-on-list": json.dumps(listed)})
    try:
        order = read_order(inputs, Run(), {"gce": "ci"}, warnings.append)
    except InputError:
        return False
    return bool(order.requests)


def samples(key):
    """Returns good values and bad ones."""
    match key:
        case kinds.OneValue():
            return [key.example, yaml.safe_load(key.example)], [[key.example], "\a?"]
        case kinds.Script():
            return [key.example], [[key.example]]
        case kinds.ManyValues():
            good = [key.example, [key.example], f"{key.example}, {key.example}"]
            return good, [
                [[key.example]],
                *(["\a?", ["\a?"]] if key.name != "slurm-options" else []),
            ]
        case kinds.Duration():
            return [key.example, "1h 30m", 90], ["soon", "5 weeks"]
        case kinds.TrueOrFalse():
            wrong = [word for word in ("maybe", "auto", "only") if word != key.also]
            return [True, False, "yes", "off", *filter(None, [key.also])], wrong
        case kinds.Choice():
            return list(key.words), ["random"]
        case kinds.Number():
            return [1, key.most], [0, key.most + 1, 1.5, "many"]
        case kinds.Document():
            return [key.example, json.dumps(key.example)], [[key.example]]
        case kinds.Tags():
            return [{"team": "ml"}, [{"Key": "team", "Value": 7}]], [["team"], {"team": ["ml"]}]
    return [[{"aws-region": "us-west-2"}], {"gpu": "T4"}], [["us-west-2"], [{"count": 2}]]


def test_the_file_equals_the_code():
    assert schema_text() == TEXT, "Run: python -m scripts.write_schema"
    Draft7Validator.check_schema(SCHEMA.schema)


def test_no_pattern_has_a_flag_that_javascript_lacks():
    assert re.findall(r"\(\?[^:=!]", TEXT) == []


@pytest.mark.parametrize("name", DECLARED)
def test_the_schema_and_the_reader_agree_on_each_key(name):
    good, bad = samples(DECLARED[name])
    for value in (*good, *bad):
        listed = with_key(name, value)
        is_good = any(value is other for other in good)
        assert (value, SCHEMA.is_valid(listed), is_read(listed)) == (value, is_good, is_good)
    assert SCHEMA.is_valid(with_key(name, None)) == (name not in NEVER_EMPTY)
    assert SCHEMA.is_valid(with_key(name, "none"))


def test_a_typo_is_flagged_and_so_is_an_entrys_own_key_in_a_fallback():
    assert not SCHEMA.is_valid([{"gpu": "L4", "aws-tpye": "g6.xlarge"}])
    assert not any(SCHEMA.is_valid({"fallback": [{name: None}]}) for name in ENTRY_KEYS)


def test_the_example_file_is_valid():
    SCHEMA.validate(yaml.safe_load((ROOT / "examples/runners.yml").read_text()))
