#!/bin/bash
# Keeps a fork's job off a runner. GitHub hands a runner any job that asks for its labels, and anyone
# can read those in a log. This is a part of work.sh, which copies these functions into the
# job-started hook.

# This succeeds if the job's event has no commit of another repository. An image need not have a JSON
# parser, so grep cuts the event into its keys, strings, brackets and numbers.
is_own_event() {
  local token key='' path='' own='' heads='' sources=0 is_whole=''
  while read -r token; do
    case $token in
      *:) key=${token//[^a-z_]/} ;;
      '{' | '[')
        path+=/$key key=''
        case $path in //pull_request | //workflow_run) ((++sources)) ;; esac
        ;;
      '}' | ']') path=${path%/*} && [[ $path ]] || is_whole=1 ;;
      *)
        case $path/$key in
          //repository/id) own=$token ;;
          //pull_request/head/repo/id | //workflow_run/head_repository/id) heads+=" $token " ;;
        esac
        ;;
    esac
  done < <(grep -aoE '"([^"\]|\\.)*"( *:)?|[][{}]|[0-9]+' "$GITHUB_EVENT_PATH" | grep -av '"$')
  # A fork that has been deleted has no id, so each source must show ours.
  while ((sources--)); do
    [[ $heads == " $own "* ]] || return 1
    heads=${heads#" $own "}
  done
  [[ $is_whole ]]
}

# The argument is the run whose jobs are exempt, if there is one.
fork_guard() {
  # A cancel must not end the hook before the hook has judged the job.
  trap '' INT TERM
  local -x LC_ALL=C PATH=$PATH:/usr/bin:/bin
  if [[ $1 && $1 == "${GITHUB_RUN_ID-}" ]] || is_own_event; then trap - INT TERM && return; fi
  refuse_job "This runner takes no job of a fork. Its entry lacks 'allow-forks: true'."
}
