"""Boots user data under real cloud-init and systemd, in QEMU with no network."""

import subprocess

from tests.rig import needs

GUEST = needs.ROOT / ".cache/guest"


def run_guest(user_data, folder, *, image="", nvme=()):
    """Returns the console once the guest has powered off.

    Image is bash that runs just before the user data. Each file in nvme becomes an NVMe disk whose
    serial number is the file's name.
    """
    command = guest_command(user_data, folder, image=image)
    for disk in nvme:
        command += ["-drive", f"if=none,format=raw,id={disk.name},file={disk}"]
        command += ["-device", f"nvme,drive={disk.name},serial={disk.name}"]
    subprocess.run(command, stdin=subprocess.DEVNULL, check=True, timeout=600)
    console = (folder / "tty").read_text(errors="replace")
    assert "reboot: Power down" in console
    return console


def guest_command(user_data, folder, *, image="", network="none"):
    needs.loopback_only()
    seed = folder / "seed"
    seed.mkdir()
    (seed / "meta-data").write_text("instance-id: i-0123456789abcdef0\n")
    (seed / "user-data").write_bytes(user_data)
    (seed / "vendor-data").write_text(f"#!/bin/bash\nexec &>/dev/console\nset -e\n{image}\n")
    command = [needs.program("qemu-system-x86_64"), "-accel", "tcg", "-m", "1024", "-nic", network]
    command += ["-display", "none", "-kernel", GUEST / "kernel", "-initrd", GUEST / "initrd"]
    command += ["-append", "root=/dev/vda rw console=ttyS0 apparmor=0"]
    command += ["-serial", f"file:{folder}/tty"]
    command += ["-drive", f"if=virtio,format=raw,snapshot=on,file={GUEST}/disk"]
    command += ["-drive", f"if=virtio,driver=vvfat,readonly=on,label=cidata,dir={seed}"]
    return command
