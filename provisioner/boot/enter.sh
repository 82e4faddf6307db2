#!/bin/bash
# Opens a shell, or runs its arguments, as the job's user, with its variables and in its folder.
# This is sent by "provisioner shell", so it takes no room in the user data. Given: state.
# shellcheck disable=SC2154,SC2016 # The caller sets the state folder, and the inner shell expands.

(($#)) || set -- bash
file=$state/job_environment
if [[ ! -e $file ]]; then
  echo "provisioner: This machine has not set a job up, so this is $(id -un), with none of a job's variables." >&2
  exec "$@"
fi
# The job can write that file, so it is read only as the job's user.
as_user=()
[[ -O $file ]] || as_user=(runuser -u "$(stat -c %U "$state")" --)
exec ${as_user[@]+"${as_user[@]}"} env -i bash -c '
  . "$0" 2>/dev/null
  export TERM=$1
  shift
  for folder in "$PWD"/_work/[!_]*/*/; do [[ -e ${0%/*}/command.sh ]] || cd "$folder" 2>/dev/null; break; done
  exec "$@"' "$file" "${TERM:-dumb}" "$@"
