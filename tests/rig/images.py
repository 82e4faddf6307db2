"""The root file systems in which the stand-in kubelet runs containers."""

import shutil
from pathlib import Path

from tests.rig import needs
from tests.rig.gpus import build_libcuda, scripted_nvidia_smi

# Even Ubuntu's smallest image has all of these, and NVIDIA's add no curl, rsync, Python or ICU.
_ESSENTIAL = """awk base64 basename bash cat chmod cp cut date df dirname env find grep gzip head id
    ln ls mkdir mv paste readlink rm sed sh sha256sum sleep sort stat tail tar tee timeout touch tr
    true uname uniq xargs yes setpriv"""
PROGRAMS = {
    "minimal": _ESSENTIAL,
    "devel": f"{_ESSENTIAL} cc gcc as ld",
    "full": f"{_ESSENTIAL} curl python3",
    "distroless": "setpriv",
}


def mounts_of(image, folder):
    """Returns bubblewrap's options for the image, which is made in the folder on first use."""
    needs.system_python()
    programs = folder / image
    if not programs.exists():
        programs.mkdir()
        for name in PROGRAMS[image].split():
            source = shutil.which(name, path="/usr/bin") or needs.program(name)
            shutil.copy(source, programs / name)
        (folder / "passwd").write_text("root:x:0:0::/root:/bin/bash\n")
    options = ["--ro-bind", programs, "/usr/bin", "--ro-bind", folder / "passwd", "/etc/passwd"]
    for name in ("/usr/lib", "/usr/lib64", "/usr/libexec", "/etc/ssl"):
        options += ["--ro-bind-try", name, name]
    for name in ("bin", "lib", "lib64"):
        options += ["--symlink", f"usr/{name}", f"/{name}"]
    for library in (path for path in Path("/usr/lib").glob("*/libicu*") if not path.is_symlink()):
        options += ["--ro-bind", "/dev/null", library]
    return [*options, "--dir", "/root", "--perms", "1777", "--tmpfs", "/tmp"]


def driver_in(folder, model, count, **faults):
    """Makes what NVIDIA's container toolkit would put into a container, and returns its folder."""
    folder.mkdir()
    (folder / "load").write_text("50 1000\n" * count)
    script = scripted_nvidia_smi("/usr/local/nvidia/load", model)
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "nvidia-smi").chmod(0o755)
    build_libcuda(folder / "libcuda.so.1", seen=count, **faults)
    return folder
