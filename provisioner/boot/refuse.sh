#!/bin/bash
# Ends a job that may not run here. This is a part of work.sh, which copies it into a hook.

# The argument says why.
refuse_job() {
  # A cancel must not end the hook before the hook has ended the job.
  trap '' INT TERM
  echo "::error::$1"
  # A hook that only failed would let the job's always() steps run, so the worker is killed, after a
  # moment in which it sends the error.
  sleep 2 || true
  kill -KILL $PPID
  exit 1
}
