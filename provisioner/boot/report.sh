#!/bin/bash
# Runs the GPU report's program around a job or a command. No failure of it may reach the work.
# This is a part of work.sh.
# shellcheck disable=SC2154,SC2034,SC2016 # work.sh shares its variables, and the hooks expand their own.

# This sets "report" to the command, as quoted text. A job can change its PATH and Python's settings.
find_report() {
  has python3 || { echo 'The image has no python3, so there will be no GPU report.' && return 1; }
  printf -v report '%q ' /usr/bin/env PATH="$PATH" "$(command -v python3)" -IS "$state/report.py"
}

report_in_hooks() {
  find_report || return 0
  # The hook's parent is the worker, and the sampler ends with it.
  before_job+=$'\n'"$report"'sample $PPID &>/dev/null &'
  printf -v after_job '%sjob %q 2>/dev/null || true' "$report" "$PWD/_diag"
}

# part: host
# This runs its arguments, prints the report after their output, and returns their status.
with_report() {
  local status=0
  find_report || report=:
  eval "$report sample $$ &>/dev/null &"
  "$@" || status=$?
  eval "$report command" 2>/dev/null || true
  return $status
}
# end of part
