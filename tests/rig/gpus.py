"""Stand-ins for NVIDIA's tool and library, which answer the gate and the GPU report."""

import subprocess

from tests.rig import needs

# These have the signatures of cuda.h. Making a context fails on the last card only.
LIBRARY = """
int cuInit(unsigned flags) { return ERROR; }
int cuDeviceGetCount(int *count) { *count = SEEN; return 0; }
int cuDeviceGet(int *card, int number) { *card = 100 + number; return 0; }
int cuCtxCreate_v2(void **context, unsigned flags, int card) {
  *context = (void *) 0x7f0000000000;
  return card < 100 ? 101 : card == 99 + SEEN ? CONTEXT_ERROR : 0;
}
int cuCtxDestroy_v2(void *context) { return context == (void *) 0x7f0000000000 ? 0 : 201; }
"""

# Each GPU's use and used MiB are read from a file, so that a job can change them.
NVIDIA_SMI = """case $1 in
  *compute-apps*) awk '$2 {{ print "GPU-" NR - 1 "a1b2c3d-0000" }}' {load} ;;
  *utilization*) awk '{{ print "GPU-" NR - 1 "a1b2c3d-0000, " $1 ", " $2 ", 81559" }}' {load} ;;
  *) awk '{{ print "NVIDIA {model}, GPU-" NR - 1 "a1b2c3d-0000, 81559, 570.86.15" }}' {load} ;;
esac"""


def scripted_nvidia_smi(load, model="A10G"):
    return NVIDIA_SMI.format(load=load, model=model)


def build_libcuda(path, error=0, seen=8, context_error=0):
    command = [needs.program("gcc"), "-shared", "-nostdlib", "-fPIC", "-xc", "-", "-o", path]
    values = [f"-DERROR={error}", f"-DSEEN={seen}", f"-DCONTEXT_ERROR={context_error}"]
    subprocess.run([*command, *values], input=LIBRARY.encode(), check=True)
