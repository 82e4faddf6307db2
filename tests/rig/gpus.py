"""Stand-ins for NVIDIA's tool and library, which answer the gate and the GPU report."""

import subprocess

from tests.rig import needs

LIBRARY = (
    "int cuInit(int f) { return ERROR; } int cuDeviceGetCount(int *n) { *n = SEEN; return 0; }"
)

# Each GPU's use and used MiB are read from a file, so that a job can change them.
NVIDIA_SMI = """case $1 in
  *utilization*) awk '{{ print "GPU-" NR - 1 "a1b2c3d-0000, " $1 ", " $2 ", 81559" }}' {load} ;;
  *) awk '{{ print "NVIDIA {model}, GPU-" NR - 1 "a1b2c3d-0000, 81559, 570.86.15" }}' {load} ;;
esac"""


def scripted_nvidia_smi(load, model="A10G"):
    return NVIDIA_SMI.format(load=load, model=model)


def build_libcuda(path, error=0, seen=8):
    command = [needs.program("gcc"), "-shared", "-nostdlib", "-fPIC", "-xc", "-", "-o", path]
    subprocess.run(
        [*command, f"-DERROR={error}", f"-DSEEN={seen}"], input=LIBRARY.encode(), check=True
    )
