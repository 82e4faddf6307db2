"""What a job's docker commands ask of the daemon on a shared machine, through the real client."""

import os
import shlex
import subprocess
from contextlib import closing

import pytest

from provisioner.boot.render import script_text
from tests.rig import needs
from tests.rig.dockerd import Dockerd

pytestmark = pytest.mark.slow

IDS = {"nvidia": "GPU-c,GPU-d", "amd": "renderD130,renderD131", "": ""}


@pytest.fixture
def created(tmp_path):
    def created(command, vendor="nvidia"):
        given = (
            f"real={needs.program('docker')} JOB_NAME=job-7 VENDOR={vendor} CARDS=2,3 "
            f"CARD_IDS={IDS[vendor]} cpus=4,5 memory=1048576k\n"
        )
        words = shlex.split(command.format(daemon=dockerd.address))
        environ = {
            "DOCKER_HOST": dockerd.address,
            "HOME": str(tmp_path),
            "PATH": os.environ["PATH"],
            "CUDA_VISIBLE_DEVICES": "2,3",
        }
        subprocess.run(
            ["bash", "-c", given + script_text("job_docker.sh"), "docker", *words],
            env=environ,
            capture_output=True,
        )
        [made] = dockerd.created
        assert made["Labels"]["provisioner-job"] == "job-7"
        return made

    with closing(Dockerd()) as dockerd:
        yield created


@pytest.mark.parametrize(
    ("command", "cards"),
    [
        (
            "create --name x --workdir /w --network n --gpus all --user 1001 -e HOME -v /a:/b img",
            "23",
        ),
        ("run -d --rm --gpus=all img", "23"),
        ("container run -dp 80:80 --init --gpus all img", "23"),
        ("-H {daemon} --debug create -ti -eA=b --gpus all img", "23"),
        ("create --gpus 1 img", "2"),
        ("create --gpus 8 img", "23"),
        ("create --gpus device=1 img", "3"),
        ("""create --gpus '"device=0,1"' img""", "23"),
        ("create --gpus device=7 img", "23"),
    ],
)
def test_a_container_gets_only_the_jobs_cards_and_share(created, command, cards):
    made = created(command)
    [request] = made["HostConfig"]["DeviceRequests"]
    assert (made["Image"], request["DeviceIDs"], request["Count"]) == ("img", [*cards], 0)
    assert (made["HostConfig"]["CpusetCpus"], made["HostConfig"]["Memory"]) == ("4,5", 2**30)


def test_capabilities_are_kept(created):
    made = created("""create --gpus 'all,"capabilities=compute,video"' img""")
    assert made["HostConfig"]["DeviceRequests"][0]["Capabilities"] == [["compute", "video", "gpu"]]


def test_the_containers_own_command_is_left_as_it_is(created):
    made = created("create --rm -it img python train.py --gpus all 'a b' ''")
    assert made["Cmd"] == ["python", "train.py", "--gpus", "all", "a b", ""]
    assert not made["HostConfig"]["DeviceRequests"]


def test_variables_neither_widen_the_share_nor_carry_the_machines_numbers_in(created):
    made = created(
        "create --runtime nvidia -e NVIDIA_VISIBLE_DEVICES=all -e CUDA_VISIBLE_DEVICES img"
    )
    assert [each for each in made["Env"] if "=" in each] == ["NVIDIA_VISIBLE_DEVICES=2,3"]


@pytest.mark.parametrize(
    ("vendor", "variable"),
    [("nvidia", "CUDA_VISIBLE_DEVICES=GPU-c,GPU-d"), ("amd", "ROCR_VISIBLE_DEVICES=2,3")],
)
def test_a_privileged_container_is_told_its_cards(created, vendor, variable):
    assert variable in created("create --privileged img", vendor)["Env"]


@pytest.mark.parametrize("options", ["--device=/dev/kfd --device /dev/dri", "--gpus all"])
def test_an_amd_container_gets_only_the_jobs_devices(created, options):
    devices = created(f"create {options} img", "amd")["HostConfig"]["Devices"]
    assert [each["PathOnHost"] for each in devices] == [
        "/dev/kfd",
        "/dev/dri/renderD130",
        "/dev/dri/renderD131",
    ]


def test_a_job_that_has_all_the_cards_keeps_its_own_request(created):
    assert created("create --gpus all img", "")["HostConfig"]["DeviceRequests"][0]["Count"] == -1


def test_a_network_is_labelled_too(created):
    assert created("network create --label own=1 net")["Name"] == "net"
