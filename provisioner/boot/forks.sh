#!/bin/bash
# Keeps a fork's job off a served runner, to which GitHub may hand it although it was meant for
# another. This is a part of work.sh.
# shellcheck disable=SC2154 # work.sh sets the state folder.

# This prints the lines with which the job-started hook begins.
fork_guard() {
  local python
  python=$(command -v python3) || return
  printf '%s\n' 'import json,os' 'e=json.load(open(os.environ["GITHUB_EVENT_PATH"]))' \
    'heads=[e[k].get("head_repository") or e[k]["head"]["repo"] for k in ("pull_request","workflow_run") if k in e]' \
    'assert all(h["id"]==e["repository"]["id"] for h in heads)' >"$state/fork.py"
  # An event that cannot be read counts as a fork's. A hook that only failed would let the job's
  # always() steps run, so the worker is killed, after a moment in which it sends the error.
  # shellcheck disable=SC2016
  printf '%q -I %q 2>/dev/null || { echo "::error::%s"; sleep 2; kill -KILL $PPID; exit 1; }\n' \
    "$python" "$state/fork.py" 'This runner takes no job of a fork. Its entry lacks allow-forks.'
}

# The runner lays its .env file over the variables that we set, and would drop our hooks. The
# image's own hooks are moved out of it, and still run after ours.
take_hooks_from_image() {
  local line
  [[ -e .env ]] || return 0
  while read -r line; do
    export "${line?}"
  done < <(grep -a '^ACTIONS_RUNNER_HOOK_JOB_[A-Z]*=' .env | tr -d '\r')
  sed -i '/^ACTIONS_RUNNER_HOOK_JOB_/d' .env
}
