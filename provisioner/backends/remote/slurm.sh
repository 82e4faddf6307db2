#!/bin/bash
# A Slurm cluster. A job's name is its lease's, and its comment is the lease.
# shellcheck disable=SC2154,SC2034 # leases.sh shares its variables

unset "${!SQUEUE_@}" "${!SCANCEL_@}" "${!SINFO_@}" SBATCH_WAIT SBATCH_ARRAY_INX

# Many sites set Slurm up only in the login profile, which may also print a banner or never end.
read_profile() {
  local name value
  # shellcheck disable=SC2016
  while IFS='=' read -rd '' name value; do
    case $name in
      PATH) PATH+=:$value ;;
      SLURM_CONF | SLURM_CONF_SERVER | LD_LIBRARY_PATH) export "$name=$value" ;;
    esac
  done < <(timeout 30 bash -lc 'env -0 >&3; printf "END=\0" >&3' 3>&1 >/dev/null 2>&1 |
    sed -z '/^END=$/q')
}

# Login nodes share a home folder, and so can clusters. The controller sends back what an earlier call
# learnt, so that following a log needs neither the profile nor Slurm.
find_scope() {
  eval "${REMEMBERED:-}"
  [[ ${scope:-} ]] && return
  read_profile
  has sbatch || refuse 'it has no sbatch, so it is not a login node'
  local config
  config=$(scontrol show config 2>&1) || later "Slurm does not answer: ${config%%$'\n'*}"
  scope=slurm-$(awk '$1 == "ClusterName" { print $3 }' <<<"$config")
}

worth_remembering() {
  local name
  printf 'scope=%q' "$scope"
  for name in PATH SLURM_CONF SLURM_CONF_SERVER LD_LIBRARY_PATH; do
    [[ -z ${!name:-} ]] || printf '; export %s=%q' $name "${!name}"
  done
}

# An error here must never pass for an empty queue.
queue() { squeue --all --noheader --user="$(id -un)" "$@" || later 'squeue failed'; }
is_held() { false; }
list_jobs() { queue --states=all --format=$'job\t%j\t%i\t%T\t%P\t%N\t%k'; }

# A job goes on while Slurm's controller is down, so silence counts as life.
is_alive() {
  local found
  found=$(timeout 5 squeue --all --noheader --user="$(id -un)" --name="$1" --format=%T) || return 0
  [[ $found ]]
}

relabel() { scontrol update JobId="$(<"$state/id")" Comment="$lease" >/dev/null 2>&1 || true; }

# The shell is a step of the job, beside the one that holds its GPUs.
way_in() {
  has srun || refuse 'it has no srun'
  # shellcheck disable=SC2016 # The script expands these.
  printf '%s\n[[ -t 0 && -t 1 ]] && pty=--pty\nexec srun --jobid=%q --overlap --whole --nodes=1 --ntasks=1 --quiet $pty bash %q "$@"\n' \
    "$(worth_remembering)" "$(<"$state/id")" "$state/enter.sh" >"$state/srun.sh"
  echo "$state/srun.sh"
}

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
    printf 'ready\t%s\t%s\t%s\n' "$(<"$state/ready")" "${found##*$'\t'}" \
      "$(queue --name="$1" --Format=tres-alloc:300 2>/dev/null)"
  else
    echo "${found:-$'GONE\tSlurm has forgotten it'}"
  fi
}

# Slurm ends what is left of a cancelled job, so the wait is only for its last output.
halt() {
  # A job whose work is over ends by itself, so a controller that is down is no obstacle.
  if [[ -s $state/over ]]; then
    timeout 2 scancel --quiet --user="$(id -un)" --name="$1" 2>/dev/null
    return 0
  fi
  scancel --quiet --user="$(id -un)" --name="$1" || return
  local found
  for _ in {1..12}; do
    found=$(queue --name="$1" --format=%T) || return
    [[ -z $found || -s $state/over ]] && return
    sleep 0.25
  done
  ! grep -qv COMPLETING <<<"$found"
}

# This prints the cluster's settings, its partitions, and one node of each kind in each partition.
do_describe() {
  local kinds partition nodes
  scontrol show config | sed -nE 's/^(GresTypes|DefMemPer\w+|MaxMemPer\w+|JobDefaults|SelectTypeParameters) *= /config \1=/p'
  scontrol --all --oneliner show partition | sed 's/^/partition /'
  kinds=$(sinfo --all --exact --noheader --format='%R %N %c %m %G') || later 'sinfo failed'
  while read -r partition nodes _; do
    [[ $nodes ]] || continue
    [[ ${WANTED:-} && " $WANTED " != *" $partition "* ]] && continue
    echo "node Partition=$partition $(scontrol --oneliner show node "$(scontrol show hostnames "$nodes" | head -n 1)")"
  done <<<"$kinds"
}

do_try() { sbatch --test-only "$@" --wrap=true >&2 || exit 69; }
