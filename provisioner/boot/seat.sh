#!/bin/bash
# One job's stay on a shared cloud machine, from a fresh folder to the clean-up. This is a part of vm.sh.
# A seat is a place for one job, with its own cards, and its own group by which to find what it left.
# Given: MACHINE_NAME, SEATS, VENDOR, CARDS_A_JOB, JOB_GPU and DOCKER_SCRIPT.
# shellcheck disable=SC2154,SC2153,SC2034 # vm.sh and job_user.sh share their variables.

# Each job begins with copies of the runner and of the home folder, as the boot has left them.
prepare_seats() {
  local seat entry copy
  seats=$runner_dir/_work
  mkdir -p "$seats"/first/{runner/{bin,externals},home}
  for entry in bin externals; do
    [[ ! -d $runner_dir/$entry ]] || cp -aT "$runner_dir/$entry/" "$seats/first/runner/$entry"
  done
  find "$runner_dir/" -maxdepth 1 -type f -exec cp -at "$seats/first/runner" {} +
  # The copies are hard links, so no job may write to the files.
  chown -R "$uid:$group" "$seats/first"
  find "$seats/first/runner" -mindepth 2 -type f -exec chown 0 {} + -exec chmod a+rX,go-w {} +
  while IFS= read -rd '' entry; do
    # What is large, such as a conda environment, is linked instead, and so stays from job to job.
    if [[ $seats/ != "$entry"/* && $(timeout 2 du -sm "$entry") =~ ^[0-9]{1,2}[[:space:]] ]]; then
      cp -at "$seats/first/home" "$entry"
    else
      ln -st "$seats/first/home" "$entry"
    fi
  done < <(find "$home" -mindepth 1 -maxdepth 1 -print0)
  # part: cache
  while read -r entry; do
    copy=$seats/first/home${entry#"$home"}
    [[ $entry == "$home"/* && ! $copy -ef $entry ]] || continue
    rm -rf "$copy" && ln -s "$entry" "$copy" || true
  done < <(list_cached_folders)
  WORK_SETTINGS+=$(printf '\nCACHE_HOME=%q' "$runner_dir/_cache")
  # end of part
  for ((seat = 0; seat < SEATS; seat++)); do groupadd -f "provisioner-seat-$seat"; done
  cards=${VENDOR:+$(list_cards "$VENDOR")}
  uses_docker=yes
  first_containers=$(timeout 20 docker ps -aq 2>/dev/null) || uses_docker=''
}

# Usage: own_cards COLUMN
own_cards() {
  awk -v from=$((seat * CARDS_A_JOB)) -v count="$CARDS_A_JOB" -v column="$1" \
    'NR > from && NR <= from + count { print $column }' <<<"$cards" | paste -sd ,
}

# The argument has the runner's files, each as NAME=BASE64.
furnish_seat() {
  local file files
  mkdir "$folder" "$runner_dir"
  WORK_SETTINGS+=$(printf '\nGPU=%q KEEP_RUNNER=1' "$JOB_GPU")
  read -ra files <<<"$1"
  for file in "${files[@]}"; do
    WORK_SETTINGS+=$(printf '\nRUNNER_FILES[%q]=%q' "${file%%=*}" "$(base64 -d <<<"${file#*=}")")
  done
  # The driver is up by now, so a card that fails is not waited for.
  GPU_SCRIPT=GPU_TRIES=3$'\n'$GPU_SCRIPT
  hand_over "$runner_dir"
  printf '%s' "$DOCKER_SCRIPT" >"$work/job_docker.sh"
  printf '%s=%q\n' JOB_NAME "$name" VENDOR "$VENDOR" CARDS "$(own_cards 1)" CARD_IDS "$(own_cards 2)" \
    PARTS "$seat" ALL_PARTS "$SEATS" >"$work/share"
  printf 'export HOME=%q TMPDIR=%q\n' "$folder/home" "$folder/tmp" >>"$work/exports"
  find "$seats/first/runner" -mindepth 1 -maxdepth 1 \
    -type d -exec cp -alt "$runner_dir" {} + -o -exec cp -at "$runner_dir" {} +
  cp -a "$seats/first/home" "$folder"
  install -d -o "$uid" -g "$group" "$folder/tmp"
  ln -s "$state/warnings" "$folder"
}

# This is used by run_work, and sets how the job's processes are started.
enter_seat() {
  local each
  group=$JOB_GROUP as_user=(runuser -u "$user" -g "provisioner-seat-$seat")
  for each in $(id -Gn "$user"); do as_user+=(-G "$each"); done
  as_user+=(--)
  has_systemd || return 0
  # A delegated scope lives on when the kernel ends one of its processes for lack of memory.
  in_scope=(systemd-run -q --scope --unit "$name" -p Delegate=yes -p TasksMax=infinity)
  ((SEATS == 1)) ||
    in_scope+=(-p "MemoryMax=$(($(awk '/^MemTotal/ { print $2 }' /proc/meminfo) / SEATS))K")
}

# One job's markers must not pass for the machine's own, apart from the provider's notice.
relay_job() {
  local line
  while IFS= read -r line; do
    case $line in
      'provisioner: ended: the provider '*) : >"$state/draining" && echo "$line" && continue ;;
      'provisioner: FAILED '*)
        echo "${line#*FAILED }" >"$state/failure"
        [[ $line == *'FAILED runner: '* ]] || drain "job $number failed at ${line#*FAILED }"
        ;;
    esac
    echo "${line/#provisioner: /provisioner: job $number: }"
  done
}

clean_seat() {
  local tries=12
  [[ -z $uses_docker ]] || remove_containers "$name" || drain "the containers of job $number stay"
  if has_systemd; then systemctl kill -s KILL "$name.scope" 2>/dev/null || true; fi
  # A process can take many seconds to give a GPU's memory back.
  until end_tree "$name"; do ((--tries)) || { drain "a process of job $number stays" && break; }; done
  # A folder stays if a neighbour has put something in it.
  find /tmp /var/tmp /dev/shm -xdev -mindepth 1 -gid "$JOB_GROUP" -delete 2>/dev/null || true
  rm -rf --one-file-system "$folder" || drain "the folder of job $number stays"
}

# Usage: use_seat SEAT NUMBER FILES UMASK. This runs in a process of its own.
use_seat() {
  local seat=$1 number=$2 name=$MACHINE_NAME-$2 folder=$seats/seat-$1 JOB_GROUP
  local work=$folder/state runner_dir=$folder/runner
  JOB_GROUP=$(getent group "provisioner-seat-$seat" | cut -d : -f 3)
  trap '(($? == 0)) || drain "job $number could not be set up"' EXIT
  furnish_seat "$3"
  say "job $number: seat $seat${VENDOR:+, cards $(own_cards 1)}"
  run_work "$4" <<<ready > >(relay_job) 2>&1 || true
  [[ ! -e $work/job && ! -e $work/seen ]] || : >"$state/used"
  clean_seat
  say "job $number: cleaned"
}
