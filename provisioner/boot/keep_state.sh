#!/bin/bash
# Sources the user's script under set -e, and then becomes the command that follows it.
# That command is the same process, so it keeps the script's exports, folder, limits and umask. The
# script's unexported variables, functions, options and traps do not reach it.
# Usage: keep_state.sh SCRIPT COMMAND...
set -e
provisioner_arguments=("$@")
set --
# The script may redirect its output, and our later steps must still reach the console.
exec {provisioner_output}>&1

provisioner_continue() {
  { set +x; } 2>/dev/null
  # Exported, set -x would trace our later steps and show the runner's registration.
  export -n SHELLOPTS BASHOPTS
  exec "${provisioner_arguments[@]:1}" </dev/null >&"$provisioner_output" 2>&1 \
    {provisioner_output}>&-
}

# An "exit 0" ends only the script.
trap '(($?)) || provisioner_continue' EXIT
# shellcheck source=/dev/null
. "${provisioner_arguments[0]}"
# The script may have set an EXIT trap of its own, to remove a key say. That must run before the job.
eval "set -- $(trap -p EXIT)"
trap - EXIT
[[ ${3:-} == *provisioner_continue ]] || (eval "${3:-}")
provisioner_continue
