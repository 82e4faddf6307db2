"""local-disk on emulated NVMe, with the real kernel, file systems and Docker."""

import re
import shlex
import subprocess

import pytest

from provisioner.boot.console import Console
from tests.rig import needs
from tests.rig.guest import run_guest
from tests.rig.steps import entry, google
from tests.rig.vm import RUNS_A_JOB

pytestmark = [pytest.mark.timeout(900), pytest.mark.moto]

# QEMU cannot name a disk's model, so the cloud's name for it is laid over the kernel's.
MODELS = {
    "store": "Amazon EC2 NVMe Instance Storage",
    "ebs": "Amazon Elastic Block Store",
    "ssd": "nvme_card",
    "pd": "nvme_card-pd",
}
NAME_THE_MODELS = "".join(f"printf '%-40s\\n' '{m}' >/run/{kind}\n" for kind, m in MODELS.items())
NAME_THE_MODELS += """for disk in /sys/block/nvme*; do
  [[ ! -e $disk ]] || mount --bind /run/$(tr -dc a-z <$disk/device/serial) $disk/device/model
done
"""
BAKE_AN_IMAGE = "systemctl start docker; tar -hC / -c bin/busybox | docker import - baked\n"
USE_THE_IMAGE = """echo 'from the job' >_work/note
docker run --rm --network none -v $PWD/_work:/w baked busybox sed 's/^/container read /' /w/note"""
SHOW_FOLDERS = """mkdir -p _work/_temp
for folder in $PWD/_work /var/lib/docker /var/lib/containerd; do
  echo "seen $folder" $(df -BG --output=source,size $folder | tail -n 1)
done"""
WORK = "/opt/actions-runner/_work"
DOCKERS = ("/var/lib/docker", "/var/lib/containerd")


@pytest.fixture
def disk(tmp_path):
    def disk(name, gib=8):
        with (tmp_path / name).open("wb") as file:
            file.truncate(gib << 30)
        return tmp_path / name

    return disk


@pytest.fixture
def boot(steps, sandbox, tmp_path):
    """Returns the console, and the device and the size in GiB under each of the folders."""

    def boot(listed, *nvme, image="", job=""):
        runner = "#!/bin/bash\n" + RUNS_A_JOB.format(job=f"{SHOW_FOLDERS}\n{job}")
        image = f"""{NAME_THE_MODELS}{image}
            mkdir -p /opt/actions-runner; cd /opt/actions-runner
            printf %s {shlex.quote(runner.replace(">>/mnt/events", ""))} >run.sh; chmod +x run.sh"""
        sandbox.gce.images["projects/acme-ci/global/images/family/own"] = 50
        steps.started(listed, runner_debug="true")
        [machine] = [*sandbox.ec2.running, *sandbox.gce.vms]
        console = run_guest(machine.script.encode(), tmp_path, image=image, nvme=nvme)
        assert Console(console).ending == "the runner exited", console
        seen = re.findall(r"seen (\S+) /dev/(\S+) (\d+)G", console)
        return console, {folder: (device, int(size)) for folder, device, size in seen}

    return boot


def is_blank(disk):
    with disk.open("rb") as file:
        return not any(file.read(1 << 20))


def on_root(*folders):
    return dict.fromkeys(folders, ("vda", 3))


def test_with_no_local_disk_the_root_is_used_and_a_network_disk_is_left(boot, disk):
    network = [disk("ebs0"), disk("pd0")]
    console, seen = boot(entry(local_disk=True), *network)
    assert seen == on_root(WORK, *DOCKERS)
    assert all(map(is_blank, network))
    assert Console(console).warnings == ["local-disk: this machine has no local NVMe disk"]
    assert "::warning::local-disk: this machine has no" in console


def test_one_disk_takes_the_folders_with_what_was_baked_into_them(boot, disk):
    image = f"{BAKE_AN_IMAGE}mkdir -p {WORK}/_tool; echo 'baked tool' >{WORK}/_tool/a"
    job = f"""sed 's/^/found /' _work/_tool/a; {USE_THE_IMAGE}
        touch ~/file && echo home on $(df --output=source ~ | tail -n 1)"""
    console, seen = boot(entry(), disk("store0"), image=image, job=job)
    assert seen == dict.fromkeys([WORK, *DOCKERS], ("nvme0n1", 8))
    assert "found baked tool" in console
    assert "home on /dev/nvme0n1" in console
    assert "container read from the job" in console
    assert re.search(r"provisioner: disk: 8\.\dGB free", console)
    assert Console(console).warnings == []


def test_several_blank_disks_are_striped_and_one_with_files_is_left(boot, disk):
    full = disk("ssd0", 1)
    subprocess.run([needs.program("mkfs.ext4"), "-q", full], check=True)
    before = full.stat().st_mtime
    _, seen = boot(
        google(gcp_image="family/own", gcp_type="a2-ultragpu-2g"), full, disk("ssd1"), disk("ssd2")
    )
    assert seen == dict.fromkeys([WORK, *DOCKERS], ("mapper/provisioner", 16))
    assert full.stat().st_mtime == before


def test_a_mount_that_the_image_is_still_making_is_reused_and_large_images_stay(boot, disk):
    mount = """sleep 25; mkfs.ext4 -q /dev/nvme0n1; mkdir /nvme; mount -o noexec /dev/nvme0n1 /nvme
        echo theirs >/nvme/file"""
    image = f"""{BAKE_AN_IMAGE}fallocate -l 1100M /var/lib/docker/large
        systemd-run -u dlami-nvme bash -ec {shlex.quote(mount)}"""
    job = f"cp /bin/sed _work; _work/sed 's/^/still /' /nvme/file; {USE_THE_IMAGE}"
    console, seen = boot(entry(), disk("store0"), image=image, job=job)
    assert (seen[WORK], seen["/var/lib/docker"]) == (("nvme0n1", 8), ("vda", 3))
    assert "still theirs" in console
    assert "container read from the job" in console


def test_auto_leaves_a_disk_that_has_less_room_than_the_root(boot, disk):
    small = disk("store0", 1)
    console, seen = boot(entry(), small)
    assert seen == on_root(WORK, *DOCKERS)
    assert is_blank(small)
    assert Console(console).warnings == []


def test_a_failure_falls_back_to_the_root_disk(boot, disk):
    console, seen = boot(entry(), disk("store0"), image="ln -sf /bin/false /sbin/mkfs.ext4")
    assert seen == on_root(WORK, *DOCKERS)
    assert "local-disk failed, so the root disk is used" in Console(console).warnings[0]


def test_the_disk_is_used_after_a_script_and_a_large_home_has_its_cache_moved(boot, disk):
    script = "fallocate -l 200M ~runner/large; echo by the script >~runner/note"
    job = f"""{USE_THE_IMAGE}; sed 's/^/note /' ~/note
        touch ~/.cache/file && echo homes on $(df --output=source ~ ~/.cache | tail -n 2)"""
    console, seen = boot(
        entry(pre_runner_script=script), disk("store0"), image=BAKE_AN_IMAGE, job=job
    )
    assert seen == dict.fromkeys([WORK, *DOCKERS], ("nvme0n1", 8))
    assert "homes on /dev/vda /dev/nvme0n1" in console
    assert "note by the script" in console
    assert "container read from the job" in console


def test_a_disk_that_the_script_has_taken_is_left_to_it(boot, disk):
    script = "mkfs.ext4 -q /dev/nvme0n1; mkdir /data; mount /dev/nvme0n1 /data"
    console, seen = boot(entry(pre_runner_script=script), disk("store0"))
    assert seen == on_root(WORK, *DOCKERS)
    assert "pre-runner-script has taken the local disks" in console
