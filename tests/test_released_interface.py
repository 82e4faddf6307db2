"""What the user docs of a release show is still there. Additions are allowed."""

import dataclasses
import inspect
import json

import pytest
import yaml

import provisioner
from provisioner.app.cli import main
from provisioner.inputs.keys import DECLARED
from tests.rig.needs import ROOT

RELEASED = json.loads((ROOT / "tests/data/released-interface.json").read_text())


def names_that_people_type():
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    flags = [
        f"{name} {flag}"
        for name, command in main.commands.items()
        for parameter in command.params
        for flag in parameter.opts
    ]
    return {
        "commands": sorted([*main.commands, *flags]),
        "inputs": sorted(action["inputs"]),
        "outputs": sorted(action["outputs"]),
        "keys": sorted(DECLARED),
    }


@pytest.mark.parametrize("kind", ["commands", "inputs", "outputs", "keys"])
def test_every_released_command_flag_input_output_and_key_is_there(kind):
    assert set(RELEASED[kind]) - set(names_that_people_type()[kind]) == set()


@pytest.mark.parametrize(("name", "released"), RELEASED["functions"].items())
def test_a_function_takes_its_released_arguments_and_needs_no_more(name, released):
    parameters = list(inspect.signature(getattr(provisioner, name)).parameters.values())
    assert [parameter.name for parameter in parameters[: len(released)]] == released
    assert all(p.default is not p.empty for p in parameters[len(released) :])


@pytest.mark.parametrize(("name", "released"), RELEASED["classes"].items())
def test_a_class_has_its_released_fields(name, released):
    assert set(released) <= {field.name for field in dataclasses.fields(getattr(provisioner, name))}


def test_bad_input_is_caught_with_every_other_error():
    assert issubclass(provisioner.InputError, provisioner.ProvisionerError)
