#!/bin/bash
# Succeeds once the GPUs that this user was given are usable. The last line says what was found.
# Usage: gpu.sh COUNT LEAST_MIB WORD...   The words, in lower case, must all be in a GPU's name.
# With no words, any NVIDIA GPU will do. Further choices follow in the same form, each after a "/".
set -uo pipefail
export LC_ALL=C PATH=$PATH:/opt/rocm/bin
IFS=/ read -ra choices <<<"$*"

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
  driver=$(awk -F ', *' 'NF > 3 { print $4; exit }' <<<"$out")
  names=$(awk -F ', *' -v ours="${CUDA_VISIBLE_DEVICES-all}" -v least="$least_mib" '
    BEGIN { split(ours, ids, ",") }
    /^WARNING/ || NF < 4 { next }
    { given = ours == "all" }
    { for (i in ids) if (ids[i] == n + 0 || (ids[i] ~ /^GPU-/ && index($2, ids[i]) == 1)) given = 1 }
    { n++ }
    given { print $1 ($3 + 0 && $3 + 0 < least ? " (only " $3 " MiB)" : "") }' <<<"$out")
}

# nvidia-smi can pass while this fails, as it does until the fabric manager is up.
cuda_starts() {
  ask "$(command -v python3 || command -v python || echo python3)" -Ec '
import ctypes, sys
sys.tracebacklimit = 0
cuda, found = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
error = cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(found))
hint = ": the fabric manager is not running" * (error == 802)
if error: sys.exit("CUDA error %d%s" % (error, hint))
if found.value < int(sys.argv[1]): sys.exit("CUDA sees %d" % found.value)' "$count" && return
  trouble="; CUDA does not start (${out##*$'\n'})"
  return 1
}
# end of part

# part: amd
# rocminfo starts the runtime, and sees only our GPUs. Old libraries leave its names blank.
amd_names() {
  local product=''
  driver=$(cat /sys/module/amdgpu/version 2>/dev/null)
  if has amd-smi; then
    ask amd-smi static --asic && product=$(sed -n 's/^ *MARKET_NAME: *//p' <<<"$out")
  elif has rocm-smi; then
    ask rocm-smi --showproductname &&
      product=$(sed -n 's/^GPU.*Card [Ss]eries:[[:space:]]*//p' <<<"$out")
  fi
  has rocminfo || { names=$product && return; }
  ask rocminfo || return
  names=$(awk -v product="${product%%$'\n'*}" '
    { value = $0; sub(/^[^:]*: */, "", value); sub(/ *$/, "", value) }
    /^Agent / { target = name = "" }
    /^ *Name:/ && target == "" { target = value }
    /^ *Marketing Name:/ { name = value }
    /^ *Device Type: *GPU/ {
      if (name !~ /[0-9]/) name = product ~ /[0-9]/ ? product : target == "gfx942" ? "MI300X" : name
      print name " (" target ")"
    }' <<<"$out")
}
# end of part

# A slice such as L4-6Q is not a GPU, and nor is one with too little memory.
matching() {
  local left word
  left=$(grep -Ev -e '-[0-9]+[ABCQ]$' -e ' \(only ' <<<"$names")
  for word in $model; do left=$(grep -Ei "(^|[^[:alnum:]])$word([^[:alnum:]]|$)" <<<"$left"); done
  grep -c . <<<"$left"
}

# This returns 0 if the GPUs are usable, 1 if they may yet be, and 2 if they never will be.
look() {
  local seen=''
  names='' trouble='' driver=''
  has nvidia-smi || has amd-smi || has rocm-smi || has rocminfo ||
    trouble='; the image has none of nvidia-smi, amd-smi, rocm-smi and rocminfo'
  # part: nvidia
  if has nvidia-smi && nvidia_names; then
    (($(matching) < count)) || { cuda_starts && return 0 || return 1; }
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
