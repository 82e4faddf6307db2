"""What the other layers do for a back end that they have never heard of.

tests/backends/test_new_back_end.py runs these, in a process whose table has Nimbus.
"""

import pytest

from provisioner.sandbox import Boot
from provisioner.sandbox.service import lose_reply, lose_request
from tests.rig import grounds
from tests.rig.scene import job
from tests.rig.steps import entry

pytestmark = pytest.mark.moto

ENTRY = {"runs-on": "gpu", "nimbus-type": "gpu-1"}
IN_ESPOO = ENTRY | {"nimbus-region": "fi-espoo1"}


@pytest.fixture
def nimbus(request):
    return grounds.ground("nimbus", request).service


def test_stop_searches_its_other_regions_and_asks_ec2_nothing(steps, sandbox, nimbus):
    steps.started(IN_ESPOO)
    assert steps.stop(ENTRY).status == 0
    assert (nimbus.running, sandbox.ec2.log) == ([], [])


def test_two_clouds_with_regions_are_each_asked_only_for_their_own(steps, sandbox, nimbus):
    sandbox.ec2.sell_out()
    listed = entry(fallback=[{"nimbus-type": "gpu-1", "nimbus-region": "fi-espoo1"}])
    steps.started(listed)
    assert nimbus.running[0].shown["notes"]["regions"] == "nimbus:fi-espoo1,us-east-1"
    result = steps.stop(entry(fallback=[{"nimbus-type": "gpu-1"}]))
    assert "Searched eu-west-1, us-east-1, us-west-2, fi-espoo1, no-oslo1." in result.log
    assert (result.status, nimbus.running) == (0, [])
    searched = steps.reap(listed).log
    assert all(name in searched for name in ("us-west-2", "no-oslo1", "fi-espoo1"))


def test_a_numeric_id_is_stopped_in_the_place_of_its_login(steps, sandbox, nimbus):
    steps.started(IN_ESPOO)
    assert "nothing gives its 'nimbus-region'" in steps.stop(ec2_instance_id="1001").error
    sandbox.ec2.log.clear()
    assert steps.stop(ec2_instance_id="1001", env={"NIMBUS_REGION": "no-oslo1"}).status == 0
    assert (nimbus.running, sandbox.ec2.log) == ([], [])


def test_its_secret_is_hidden_and_its_keys_are_guarded(steps, nimbus):
    refused = steps.start(ENTRY, nimbus_token="mistyped-3d9a")
    assert "the token *** is not valid" in refused.error
    assert "'nimbus-region' is empty" in steps.start(ENTRY | {"nimbus-region": ""}).error
    assert "'nimbus-region: fi-espoo1'" in steps.start(ENTRY | {"region": "fi-espoo1"}).error
    assert nimbus.servers == []


def test_lost_replies_do_not_take_serve_over_max_machines(scene, nimbus):
    scene.count_machines = lambda: len(nimbus.running)
    scene.sandbox.machines.default = Boot(online_after_s=40, unlisted_for_s=10)
    nimbus.fault("create", lose_reply, times=2)
    run = scene.submit(job())
    assert scene.dispatcher(ENTRY | {"max-machines": 1}).status == 0
    assert (scene.conclusion(run), len(nimbus.servers), nimbus.running) == ("success", 1, [])


def test_a_launch_is_not_repeated_blindly(steps, sandbox, nimbus):
    nimbus.fault("create", lose_reply, times=None)
    nimbus.fault("list", lose_request, times=5)
    assert steps.start(ENTRY).status == 1
    assert (len(nimbus.servers), nimbus.running, sandbox.github.runners) == (1, [], {})
