"""Whatever was released keeps working. Additions are allowed."""

import functools
import importlib
import io
import json
import subprocess
import sys

import pytest

from provisioner.lifecycle import journal
from provisioner.lifecycle.context import Context
from provisioner.runtime.log import Log
from scripts.public_interface import RECORD, describe_names, parameters_of
from tests.rig.needs import ROOT

RELEASED = json.loads((ROOT / RECORD).read_text())


def accepts_every_call_of(released, current):
    """Returns whether each call that fitted the released parameters fits the current ones."""

    def split(parameters):
        star = next((n for n, name in enumerate(parameters) if name[0] == "*"), len(parameters))
        return parameters[:star], [name for name in parameters[star:] if name != "*"]

    def bare(names):
        return [name.rstrip("=") for name in names]

    (positional, rest), (now_positional, now_rest) = split(released), split(current)
    is_in_order = bare(now_positional)[: len(positional)] == bare(positional)
    are_all_there = set(bare(rest)) <= set(bare(now_positional + now_rest))
    required = {name for name in now_positional + now_rest if name[-1] != "=" and name[0] != "*"}
    return is_in_order and are_all_there and required <= set(released)


@pytest.mark.parametrize(
    ("current", "is_accepted"),
    [
        ("a b= c= * d e=", True),
        ("a= b= d", True),
        ("b= a * d", False),
        ("a b * d", False),
        ("a b= * d e", False),
        ("a b=", False),
    ],
)
def test_the_comparison_allows_only_additions(current, is_accepted):
    assert accepts_every_call_of(["a", "b=", "*", "d"], current.split()) == is_accepted


def test_every_released_name_is_there_and_takes_the_same_arguments():
    broken = []
    for module_name, names in RELEASED["modules"].items():
        module = importlib.import_module(module_name)
        for name, parameters in names.items():
            try:
                value = functools.reduce(getattr, name.split("."), module)
            except AttributeError:
                broken.append(f"{module_name}.{name} is missing")
                continue
            current = None if parameters is None else parameters_of(value)
            if parameters is not None and not accepts_every_call_of(parameters, current):
                broken.append(f"{module_name}.{name} takes {current}, not {parameters}")
    assert broken == []


@pytest.mark.parametrize("kind", RELEASED["names"])
def test_every_released_command_flag_input_output_and_key_is_there(kind):
    assert set(RELEASED["names"][kind]) - set(describe_names()[kind]) == set()


def test_a_function_still_hides_the_submodule_of_its_name():
    """This needs a fresh interpreter, because the order of the first imports matters."""
    script = """if True:
        import inspect, provisioner
        import provisioner.launch.start, provisioner.teardown.stop
        import provisioner.reaper.reap, provisioner.running.run
        from provisioner.launch.start import Started
        found = [provisioner.launch.start, provisioner.teardown.stop]
        found += [provisioner.reaper.reap, provisioner.running.run]
        print(all(map(inspect.isfunction, found)), Started is provisioner.launch.Started)
    """
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True)
    assert result.stdout == b"True True\n", result.stderr


def test_a_released_path_and_name_give_the_current_object():
    released = importlib.import_module("provisioner.journal")
    assert released is journal
    assert released.Account is journal.MachineHistory


def test_a_log_still_renames_keys_for_a_program_that_asks():
    stream = io.StringIO()
    log = Log(stream)
    log.hide("a-long-secret")
    log.rename({"aws-ami": "ec2-image-id"})
    log.info("Set 'aws-ami' with a-long-secret.")
    assert stream.getvalue() == "Set 'ec2-image-id' with ***.\n"


def test_a_programs_own_back_end_is_still_asked_by_the_released_name():
    class OwnBackend:
        def fate_of(self, place, runner):
            return f"the fate of {runner}"

    unused = dict.fromkeys(("settings", "github", "clock", "log", "interrupt", "journal"))
    context = Context(backend=lambda place: OwnBackend(), **unused)
    assert context.backend("here").ending_reason("here", "r-1") == "the fate of r-1"
