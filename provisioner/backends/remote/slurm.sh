#!/bin/bash
# A Slurm cluster. A job's name is its lease's, and its comment is the lease.
# shellcheck disable=SC2154 # leases.sh sets the variables

# Some sites put Slurm on the path of login shells only.
has sbatch || PATH=$(bash -lc 'printf "\n%s" "$PATH"' 2>/dev/null | tail -n 1):$PATH
has sbatch || refuse 'it has no sbatch, so it is not a login node'
unset "${!SQUEUE_@}" "${!SCANCEL_@}" "${!SINFO_@}"

# Login nodes share a home folder, and so can clusters.
scope() {
  local config
  config=$(scontrol show config 2>&1) || later "Slurm does not answer: ${config%%$'\n'*}"
  echo "slurm-$(awk '$1 == "ClusterName" { print $3 }' <<<"$config")"
}

# An error here must never pass for an empty queue.
queue() { squeue --all --noheader --user="$(id -un)" "$@" || later 'squeue failed'; }
is_held() { false; }
list_jobs() { queue --states=all --format=$'job\t%j\t%i\t%T\t%P\t%N\t%k'; }

is_alive() {
  local found
  found=$(queue --name="$1" --format=%T) || exit
  [[ $found ]]
}

relabel() { scontrol update JobId="$(<"$state/id")" Comment="$lease" >/dev/null 2>&1 || true; }

do_reserve() {
  local id said
  read_record "$1" || make_folder "${@:1:6}"
  # The first try may outlive its connection, and sbatch can time out on a job that it has made.
  exec 8>>"$state/submitting"
  if has flock; then flock -w 60 8 2>/dev/null; fi
  id=$(cat "$state/id" 2>/dev/null) || id=$(queue --states=all --name="$1" --format=%i) || exit
  if [[ -z $id ]]; then
    id=$(
      printf '#!/bin/bash\nexec bash %q %q %q %q %q\n' "$state/hold.sh" "$1" "$folder" "$7" "$8" |
        sbatch "${@:9}" --parsable --job-name="$1" --comment="$lease" --no-requeue --export=NONE \
          --chdir="$folder" --output="$state/log" --open-mode=append 2>"$state/refusal"
    ) || {
      said=$(tr '\n' ' ' <"$state/refusal")
      grep -qiE 'timed out|unable to contact|temporarily|zero bytes|connection' <<<"$said" &&
        later "$said"
      remove "$1"
      refuse "$said"
    }
  fi
  id=$(grep -m 1 -oE '^[0-9]+' <<<"$id") || later 'sbatch gave no job id'
  echo "$id" | tee "$state/id"
}

do_allocation() {
  need_record "$1"
  local found
  found=$(queue --states=all --name="$1" --format=$'%T\t%r\t%N') || exit
  ls "$state" >/dev/null
  if [[ $found == RUNNING* && -e $state/ready ]]; then
    printf 'ready\t%s\t%s\n' "$(<"$state/ready")" "${found##*$'\t'}"
  else
    echo "${found:-$'GONE\tSlurm has forgotten it'}"
  fi
}

# Slurm ends what is left of a cancelled job, so the wait is only for its last output.
halt() {
  scancel --quiet --user="$(id -un)" --name="$1" || return
  local found
  for _ in {1..12}; do
    found=$(queue --name="$1" --format=%T) || return
    [[ -z $found || -s $state/over ]] && return
    sleep 0.25
  done
  ! grep -qv COMPLETING <<<"$found"
}

do_resources() { sinfo --noheader --format=%G "$@" || later 'sinfo failed'; }
do_try() { sbatch --test-only "$@" --wrap=true >&2 || exit 69; }
