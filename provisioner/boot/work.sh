#!/bin/bash
# Checks the GPUs, then runs the runner, or else STATE_DIR/command.sh. Needs no privileges.
# Usage: work.sh STATE_DIR RUNNER_DIR, with gpu.sh and settings in the first. The settings give GPU
# (gpu.sh's arguments), IDLE_S, GRACE_S, KEEP_RUNNER, OWN_RUN, RUNNER_FILES, and an archive for each
# architecture. The functions of steps.sh and idle.sh come before it, and those of the other
# scripts that render.py lists where they are needed.
# shellcheck disable=SC2034,SC2317,SC2329 # The other scripts share its variables, and a part exits.
set -euo pipefail
# part: share
# shellcheck source=/dev/null
if [[ -e $1/share ]]; then . "$1/share" && see_own_cards; fi
# end of part
# Our own variables overwrite exported ones of the same name, so the job gets this copy of them.
job_environment=$(export -p)
state=$1
runner_dir=$2
hooks=$state
step=work
polls=0
# These are the processes of the steps that run beside this one, and the command of the cache.
gate='' restoring='' cache=''
# These are lines for the two hooks.
before_job='' after_job=''

# A command's status is its own affair, and a step that was awaited has reported for itself.
finish() { [[ $step == command || $step == awaited ]] || report_failure "$1"; }

# Usage: await STEP COMMAND... The command waits for a step that runs beside this process.
await() {
  step=$1 && mark awaiting
  step=awaited
  "${@:2}"
}

await_side_steps() {
  [[ -z $gate ]] || await gpu wait "$gate"
  [[ -z $restoring ]] || await cache wait "$restoring"
}

choose_archive() {
  case $(uname -m) in
    x86_64) url=$X64_URL sum=$X64_SHA256 token=$X64_TOKEN ;;
    aarch64 | arm64) url=$ARM64_URL sum=$ARM64_SHA256 token=$ARM64_TOKEN ;;
    *) fail "there is no runner for $(uname -m)" ;;
  esac
}

# GitHub refuses an old runner, sometimes only after it has said that it is listening.
outdated() {
  ((KEEP_RUNNER == 0)) && [[ $url =~ -([0-9]+\.[0-9]+\.[0-9]+)\.tar\.gz ]] || return 1
  local current=${BASH_REMATCH[1]} own
  own=$(timeout 30 bin/Runner.Listener --version 2>/dev/null | grep -Ex '[0-9.]+') || return 1
  [[ $(printf '%s\n' "$own" "$current" | sort -V | tail -n 1) != "$own" ]] &&
    echo "The image's runner is $own, and the current one is $current."
}

download() {
  local archive=$runner_dir/runner.tar.gz
  [[ $url ]] || fail 'the image has no runner, and GitHub listed no download with a checksum'
  local tries=4 status
  # The header comes on standard input to keep the token off the command line.
  until
    # part: pod
    # An image that has no curl has been sent the archive.
    mv "$state/$sum.tar.gz" "$archive" 2>/dev/null ||
    # end of part
    printf '%s' "${token:+Authorization: Bearer $token}" |
    curl -fsSL -H @- --connect-timeout 15 --speed-limit 10000 --speed-time 30 \
      -o "$archive" --url "$url"; do
    status=$?
    if ((--tries == 0)); then
      # With these statuses, curl could not look the host up or connect to it.
      [[ $status == [567] || $status == 28 ]] &&
        fail 'the runner could not be downloaded; the machine needs a route to GitHub'
      fail "the runner could not be downloaded; curl exited with status $status"
    fi
    sleep 3
  done
  [[ $(sha256sum <"$archive") == "$sum "* ]] || fail 'the archive does not match its checksum'
  [[ ! -x bin/Runner.Listener ]] || rm -rf bin externals
  tar --no-same-owner --no-overwrite-dir -xzf "$archive"
  rm "$archive"
}

give_to_job() { job_environment+=$'\n'$(printf 'export %s=%q' "$1" "$2"); }
# Call this only in a subshell, since it replaces the process.
become() { eval "$job_environment" && exec "$@"; }

# The runner lays its .env file over the variables that we set, and would drop our hooks. The
# image's own hooks are moved out of it, and still run after ours.
take_hooks_from_image() {
  local line
  grep -qs ^ACTIONS_RUNNER_HOOK_JOB_ .env || return 0
  while read -r line; do
    export "${line?}"
  done < <(grep -a '^ACTIONS_RUNNER_HOOK_JOB_[A-Z]*=' .env | tr -d '\r')
  sed -i /^ACTIONS_RUNNER_HOOK_JOB_/d .env
}

# The runner calls these around each job. A hook of the user's own still runs, after any lines that
# are given as a third argument.
add_hook() {
  local own=${!1:-} hook=$hooks/$2.sh
  # The hook's parent is the worker that runs the job.
  # shellcheck disable=SC2016
  printf 'echo %s $PPID >%q\n' "$2" "$hooks/job" >"$hook"
  printf '%s\n' "${3:-}" >>"$hook"
  [[ -z $own ]] || printf 'bash -e %q\n' "$own" >>"$hook"
  chmod +x "$hook"
  give_to_job "$1" "$hook"
  # part: service
  # A service gets none of our variables.
  printf '\n%s=%s\n' "$1" "$hook" >>.env
  # end of part
}

supervise() {
  local pid=$1 idle_until=$((SECONDS + IDLE_S + GRACE_S))
  while kill -0 "$pid" 2>/dev/null; do
    # part: spot
    if ((++polls % 5 == 0)) && has_notice; then
      give_way "$pid" 2>/dev/null || true
      return
    fi
    # end of part
    if has_idled_out; then
      kill -TERM -- "-$pid" 2>/dev/null || true
      for _ in {1..10}; do kill -0 -- "-$pid" 2>/dev/null && sleep 1; done
      kill -KILL -- "-$pid" 2>/dev/null || true
      return
    fi
    sleep 1
  done
  # run.sh exits 0 on fatal errors too, so only a job shows that all was well.
  [[ -e $hooks/job || -e $hooks/seen ]] || fail 'the runner exited without taking a job'
  # part: hold
  if has_job_failed; then hold_after_job && return; fi
  # end of part
  say 'ended: the runner exited'
}

trap 'finish $?' EXIT
cd -P "$runner_dir"

# part: host
shell_options=-lc
# end of part
# part: pod
# An image sets its variables itself, and a login shell could reset its PATH.
shell_options=-c
# end of part

# part: host
# On a host there is no vm.sh to run the pre-runner script, which may be empty. It runs in a login
# shell, since the profile may provide "module" or the GPU's tools. The script's own process then runs
# this file again, with "resumed" as a third argument, and does the rest of the work.
if [[ ${3:-} == resumed ]]; then
  : >"$state/resumed"
elif [[ -e $state/pre-runner.sh ]]; then
  if [[ -s $state/pre-runner.sh ]]; then begin pre-runner-script; else begin profile; fi
  trap 'status=$?; [[ -e $state/resumed ]] || finish $status' EXIT
  # shellcheck disable=SC2016
  (become "$BASH" $shell_options 'cd "$1" && shift && . "$0"' "$state/keep_state.sh" "$PWD" \
    "$state/pre-runner.sh" "$BASH" "$0" "$state" "$PWD" resumed)
  [[ ! -e $state/resumed ]] || exit 0
  echo 'pre-runner-script left its shell, so the job lacks its exports.'
fi
# end of part

# shellcheck source=/dev/null
. "$state/settings"
rm -f "$state/settings" "$state/exports"
((EUID)) || give_to_job RUNNER_ALLOW_RUNASROOT 1
[[ ! -d /usr/local/cuda/bin ]] || job_environment+=$'\nPATH+=:/usr/local/cuda/bin'
say "disk: $(df -H . _work 2>/dev/null | awk 'END { print $4 }')B free"

# part: share
if [[ -e $state/share ]]; then take_share; fi
# end of part

printf '%s\ncd %q\n' "$job_environment" "$PWD" >"$state/job_environment"

# part: host
if [[ -e $state/size.sh ]]; then
  begin size
  found=$(bash "$state/size.sh") || fail "$found"
fi
# end of part

# part: gpu
if [[ $GPU ]]; then
  begin gpu
  {
    trap 'report_failure $?' EXIT
    read -ra wanted <<<"$GPU"
    found=$(bash "$state/gpu.sh" "${wanted[@]}") || fail "$found"
    say "gpu: $found"
    mark finished
  } &
  gate=$!
fi
# end of part

# part: cache
begin_restore
# end of part

# part: host
# The folder and the variables are set after the profile, which may change both. They come through a
# pipe, since the user's PATH may leave no way to remove their file.
run_command() (
  give_to_job GITHUB_WORKSPACE "$PWD"
  local variables
  variables=$(<"$state/env")
  rm "$state/env"
  # The profile has shown its banner once already, so the output is connected only after it.
  # shellcheck disable=SC2016
  become "$BASH" $shell_options '. /dev/fd/3; exec 3<&- >&4 2>&4 4>&-; set -eo pipefail; cd "$1"; shift; . "$0"' \
    "$state/command.sh" "$PWD" 3< <(printf '%s\n' "$job_environment" "$variables") 4>&1 &>/dev/null
)

if [[ -e $state/command.sh ]]; then
  await_side_steps
  # The command's output follows this line, which users' scripts may look for, so it has no time.
  step='command' && say 'step command'
  if [[ ${HOLD_S:-} ]]; then trap 'status=$?; ((status == 0)) || hold_after_command $status' EXIT; fi
  if [[ -e $state/report.py ]]; then with_report run_command; else run_command; fi
  if [[ $cache ]]; then save_after_command; fi
  exit
fi
# end of part

begin download
choose_archive
if [[ -x run.sh ]] && ! outdated; then echo "Using the image's runner in $PWD."; else download; fi
rm -f .runner .runner_migrated .credentials .credentials_migrated .credentials_rsaparams
mark finished

await_side_steps
# part: cloud
# vm.sh sends a line once Docker is up.
await docker read -r
exec </dev/null
# end of part

# part: share
# A shared machine's boot has no runner of its own.
((${#RUNNER_FILES[@]})) || exit 0
# end of part

begin guard
for name in "${!RUNNER_FILES[@]}"; do (umask 077 && printf '%s' "${RUNNER_FILES[$name]}" >"$name"); done
take_hooks_from_image
# part: service
# A service starts again after a reboot, which empties the state folder.
hooks=$PWD/.provisioner
mkdir -p "$hooks"
# end of part
# part: forks
before_job="$(declare -f refuse_job is_own_event fork_guard); fork_guard '$OWN_RUN'"
# end of part

# part: warnings
before_job+=$'\n'"uniq ${state%/*}/warnings 2>/dev/null || true"
# end of part
# part: gpu-report
report_in_hooks
# end of part
# part: cache
cache_in_hooks
# end of part
# part: hold
hold_in_hooks
# end of part
# part: pod
prepare_container
# end of part

add_hook ACTIONS_RUNNER_HOOK_JOB_STARTED started "$before_job"
add_hook ACTIONS_RUNNER_HOOK_JOB_COMPLETED completed "$after_job"

# part: service
# This makes the svc.sh with which vm.sh starts the service.
begin service
(become ./config.sh --generateServiceConfig)
exit
# end of part

begin runner
# The runner gets its own process group, so that a signal reaches the listener behind run.sh.
set -m
become ./run.sh &
set +m
supervise $!
