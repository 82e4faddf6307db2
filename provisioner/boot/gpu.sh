#!/bin/bash
# Succeeds once the GPUs that this user was given are usable. The last line says what was found.
# Usage: gpu.sh COUNT LEAST_MIB WORD...   The words, in lower case, must all be in a GPU's name.
# With no words, any NVIDIA GPU will do. Further choices follow in the same form, each after a "/".
#    or: gpu.sh --installed|--loaded VENDOR...   Any GPU will do, and so will a fraction of one. The
# first vendor whose driver is installed, or has also found a card, is checked. With none, this passes.
set -uo pipefail
export LC_ALL=C PATH=$PATH:/opt/rocm/bin
IFS=/ read -ra choices <<<"$*"
takes_any='' harmless_errors=''
# part: host
# Others may be using a host's cards. CUDA gives these errors for one that is full or is taken.
harmless_errors='2 46 101'
# end of part
# part: pod
harmless_errors='' # A pod has its cards to itself.
# end of part

has() { command -v "$1" >/dev/null; }

# This sets "out" to what the tool prints, or adds the tool's complaint to "trouble".
ask() {
  out=$(timeout -k 5 60 "$@" 2>&1) && return
  local status=$? said
  said=$(grep -m 1 '[[:alpha:]]' <<<"$out")
  trouble+="; $1 failed (${said:-exit status $status})"
  return 1
}

# part: nvidia
# nvidia-smi lists every GPU of a shared node, whichever ones are ours.
nvidia_names() {
  # It also fails for a mere warning, such as a damaged infoROM. If it lists a GPU, CUDA decides.
  ask nvidia-smi --query-gpu=name,uuid,memory.total,driver_version --format=csv,noheader,nounits ||
    { grep -q ', *GPU-' <<<"$out" && trouble=''; } || return
  # CUDA itself must say whether a slice works, since nvidia-smi lists only whole cards.
  local ours=${CUDA_VISIBLE_DEVICES-all}
  [[ $takes_any ]] && ours=all
  driver=$(awk -F ', *' 'NF > 3 { print $4; exit }' <<<"$out")
  names=$(awk -F ', *' -v ours="$ours" -v least="$least_mib" '
    BEGIN { split(ours, ids, ",") }
    /^WARNING/ || NF < 4 { next }
    { given = ours == "all" }
    { for (i in ids) if (ids[i] == n + 0 || (ids[i] ~ /^GPU-/ && index($2, ids[i]) == 1)) given = 1 }
    { n++ }
    given { print $1 ($3 + 0 && $3 + 0 < least ? " (only " $3 " MiB)" : "") }' <<<"$out")
}

# nvidia-smi can pass while CUDA fails, as it does until the fabric manager is up. CUDA in turn can
# start while a card with damaged memory takes no context.
cuda_starts() {
  local python
  # Red Hat keeps cloud-init's Python off the path.
  python=$(type -P python3 python /usr/libexec/platform-python)
  [[ -z $python && $takes_any ]] && return
  python=${python:-python3}
  ask "${python%%$'\n'*}" -Ec '
import ctypes, sys
sys.tracebacklimit = 0
cuda, ref = ctypes.CDLL("libcuda.so.1"), ctypes.byref
found, card, context = ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
error = cuda.cuInit(0) or cuda.cuDeviceGetCount(ref(found))
hint = ": the fabric manager is not running" * (error == 802)
if error: sys.exit("CUDA error %d%s" % (error, hint))
if found.value < int(sys.argv[1]): sys.exit("CUDA sees %d" % found.value)
errors = [cuda.cuDeviceGet(ref(card), n) or cuda.cuCtxCreate_v2(ref(context), 0, card) or cuda.cuCtxDestroy_v2(context) for n in range(found.value)]
faults = ["CUDA error %d on GPU %d%s" % (e, n, ": uncorrectable ECC error" * (e == 214)) for n, e in enumerate(errors) if e and str(e) not in sys.argv[2].split()]
sys.exit(", ".join(faults) or 0)' "$count" "$harmless_errors" && return
  trouble="; CUDA does not start (${out##*$'\n'})"
  # No wait mends a card's memory.
  [[ $trouble != *ECC* ]] || return 2
  return 1
}
# end of part

# part: pod
# NVIDIA's own images have no Python. Those that have a compiler get the same check in C.
has python3 || has python || cuda_starts() {
  local program=${0%.sh}-check
  if ! { [[ -x $program ]] || cc -w -xc - -o "$program" -ldl &>/dev/null; } <<<'
    void *dlopen(const char *, int), *dlsym(void *, const char *), *cuda, *context;
    int printf(const char *, ...), atoi(const char *), found, card, error, n;
    int call(const char *name, void *a, long b, long c) {
      return error = ((int (*)(void *, long, long)) dlsym(cuda, name))(a, b, c);
    }
    int main(int count, char **given) {
      if (!(cuda = dlopen("libcuda.so.1", 1))) return printf("there is no libcuda.so.1");
      if (call("cuInit", 0, 0, 0) || call("cuDeviceGetCount", &found, 0, 0))
        return printf("CUDA error %d%s", error, error == 802 ? ": the fabric manager is not running" : "");
      if (found < atoi(given[1])) return printf("CUDA sees %d", found);
      for (; n < found; n++)
        if (call("cuDeviceGet", &card, n, 0) || call("cuCtxCreate_v2", &context, 0, card) || call("cuCtxDestroy_v2", context, 0, 0))
          return printf("CUDA error %d on GPU %d%s", error, n, error == 214 ? ": uncorrectable ECC error" : "");
      return 0;
    }'; then
    echo "provisioner: warning: the image has neither Python nor a C compiler, so only nvidia-smi checked the GPUs" >&2
    return 0
  fi
  ask "$program" "$count" && return
  trouble="; CUDA does not start ($out)"
  [[ $trouble != *ECC* ]] || return 2
  return 1
}
# end of part

# part: amd
# This prints a line for each GPU in "out", which any of AMD's three tools may have printed. Old
# libraries give a card no name or a vague one, so its chip's id says which model it is. The argument
# is a name for a card that has none.
list_amd_cards() {
  awk -v product="$1" '
    function put() {
      if (chip == "" && name ~ /^0x/) chip = tolower(substr(name, 3))
      if (is_gpu) print chip ": " (name ~ /[0-9]/ || product == "" ? name : product) target
      is_gpu = chip = name = target = ""
    }
    { value = $0; sub(/^GPU\[[0-9]+\][^:]*:/, "", value); sub(/^[^:]*:[ \t]*/, "", value); sub(/ *$/, "", value) }
    /^Agent / { put() }
    /MARKET_NAME:|Card [Ss]eries:/ { put(); is_gpu = 1; name = value }
    /^ *Name: *gfx/ { target = " (" value ")" }
    /Marketing Name:/ { name = value }
    /^ *(Chip ID|DEVICE_ID):|Card [Mm]odel:/ && match(value, /0x..../) { chip = tolower(substr(value, RSTART + 2, 4)) }
    /^ *Device Type: *GPU/ { is_gpu = 1 }
    END { put() }' <<<"$out" |
    sed -E 's/^740f:/MI210:/; s/^7408:/MI250X:/; s/^740c:/MI250X or MI250:/; s/^74a0:/MI300A:/
      s/^74(a1|a9|b5|bd):/MI300X:/; s/^74(a5|b9):/MI325X:/; s/^75[ab]0:/MI350X:/; s/^75[ab]3:/MI355X:/
      s/^[0-9a-f]*: *//; s/: +\(/ (/'
}

# rocminfo starts the runtime, and sees only our GPUs. The other two list all of a node's.
amd_names() {
  driver=$(cat /sys/module/amdgpu/version 2>/dev/null) names=''
  if has amd-smi; then
    ask amd-smi static --asic && names=$(list_amd_cards '')
  elif has rocm-smi; then
    ask rocm-smi --showproductname && names=$(list_amd_cards '')
  fi
  has rocminfo || return
  local product=${names%%$'\n'*}
  names=''
  ask rocminfo && names=$(list_amd_cards "${product##*: }")
}
# end of part

# A slice such as L4-6Q is not a GPU, and nor is one with too little memory.
matching() {
  local left word
  [[ $takes_any ]] && { grep -c . <<<"$names"; return; }
  left=$(grep -Ev -e '-[0-9]+[ABCQ]$' -e ' \(only ' <<<"$names")
  # An SXM card need not say so in its name, but the other kinds do.
  [[ $model == *sxm ]] && left=$(grep -Eiv 'pcie|nvl' <<<"$left")
  for word in ${model%sxm}; do left=$(grep -Ei "(^|[^[:alnum:]])$word([^[:alnum:]]|$)" <<<"$left"); done
  grep -c . <<<"$left"
}

# This returns 0 if the GPUs are usable, 1 if they may yet be, and 2 if they never will be.
look() {
  local seen=''
  names='' trouble='' driver=''
  has nvidia-smi || has amd-smi || has rocm-smi || has rocminfo ||
    trouble='; the image has none of nvidia-smi, amd-smi, rocm-smi and rocminfo'
  # part: host
  if [[ -z $takes_any && ${CUDA_VISIBLE_DEVICES-${NVIDIA_VISIBLE_DEVICES-}} == MIG-* ]]; then
    trouble='; the job was given a MIG slice, and a fraction of a GPU never counts'
    return 2
  fi
  # end of part
  # part: nvidia
  if [[ $takes_any != amd ]] && has nvidia-smi && nvidia_names; then
    (($(matching) < count)) || { cuda_starts; return; }
    (($(matching))) && return 1
    seen=$names names=''
  fi
  # end of part
  # part: amd
  if [[ $model ]] && { has amd-smi || has rocm-smi || has rocminfo; }; then
    amd_names
    (($(matching) < count)) || return 0
  fi
  # end of part
  names=${names:-$seen}
  [[ $names && -z $trouble ]] && (($(matching) == 0)) && return 2
  return 1
}

# part: any-gpu
# Usage: has_driver --installed|--loaded VENDOR
has_driver() {
  if [[ $2 == nvidia ]]; then
    # A job that has been given no card needs none.
    [[ ${CUDA_VISIBLE_DEVICES-all} =~ ^[^-] ]] && has nvidia-smi &&
      { [[ $1 == --installed || -d /proc/driver/nvidia ]] || ask nvidia-smi -L; }
  else
    { has amd-smi || has rocm-smi || has rocminfo; } && [[ $1 == --installed || -e /dev/kfd ]]
  fi
}

if [[ $1 == --* ]]; then
  for vendor in "${@:2}"; do has_driver "$1" "$vendor" && takes_any=$vendor && break; done
  [[ $takes_any ]] || { echo 'no driver is in use, so no GPU was checked' && exit; }
  choices=("1 0 ${takes_any#nvidia}")
fi
# end of part

# The driver, and the fabric manager of an 8-GPU machine, can take minutes to start.
for ((tries = ${GPU_TRIES:-36}; tries > 0 && SECONDS < 180; tries--)); do
  verdict=2 wanted=''
  for choice in "${choices[@]}"; do
    read -r count least_mib model <<<"$choice"
    name=${model:-nvidia} && wanted+=" or $count x ${name^^}"
    look
    verdict=$(($? < verdict ? $? : verdict))
    ((verdict)) || break
  done
  ((verdict == 1 && tries > 1)) || break
  sleep 5
done
found=$(grep . <<<"$names" | sort | uniq -c | sed -E 's/^ *([0-9]+) /\1 x /' | paste -sd ,)
((verdict)) || trouble=${driver:+; driver $driver}
echo "wanted ${wanted:4}, found ${found:-no GPU}$trouble"
((verdict == 0))
