#!/bin/bash
# Restores and saves the folders that 'cache' names. Whatever goes wrong costs only a warning.
# Usage: cache.sh restore | begin JOB | end JOB [DIAG_FOLDER]. The function of programs.sh comes
# before it. It keeps its files beside itself, and cache.py says what the one named "settings" gives.
# shellcheck disable=SC2154,SC2153 # The settings give the variables in capitals.
set -uo pipefail
shopt -s dotglob nullglob
own=${0%/*}
set -a
# shellcheck source=/dev/null
. "$own/settings"
TMPDIR=$own LC_ALL=C
set +a
save_s=600

# The caller shows what is printed. What is noted goes into the job's summary.
note() { echo "- \`$path\`: $1." >>"$notes"; }
warn() { note "$1" && echo "cache: $path: $1"; }
give_up() { warn "$outcome, since $1" && exit; }
in_gb() { awk -v bytes="$1" 'BEGIN { printf "%.2f GB", bytes / 1e9 }'; }

# Usage: restic SECONDS SET ARGUMENT...
restic() {
  timeout -k 5 "$1" "$own/restic" -q --insecure-no-password -r "s3:$STORE/$2" -o s3.connections=16 \
    --cache-dir "$own/$2" "${@:3}" 2>"$record.error" </dev/null
}

# Usage: explain STATUS
explain() {
  local said
  said=$(grep -a . "$record.error" | tail -n 1 | tr -cd '[:alnum:] .,:/-' | cut -c -200)
  if (($1 == 124 || $1 == 137)); then give_up 'the store was too slow'; fi
  give_up "restic failed ($said). If that lasts, clear $STORE"
}

# Usage: for_each_folder FUNCTION. The folders are handled side by side.
for_each_folder() {
  local read_from write_to path folder record number=0
  while IFS=: read -r read_from write_to path; do
    folder=${path/#\~/$HOME} record=$own/folder-$((++number))
    "$1" &
  done <<<"$FOLDERS"
  wait
}

# A folder's own time is left out, since a lock file that came and went changes it.
fingerprint() {
  find . -xdev -mindepth 1 -type d -printf '%p\0' -o -printf '%p %y %m %s %T@ %l\0' | sort -z | sha256sum
}

# Usage: move_in FROM TO. What is there already stays, and no link in either is followed.
move_in() {
  local entry there new=()
  for entry in "$1"/*; do
    there=$2/${entry##*/}
    if [[ ! -e $there && ! -L $there ]]; then
      new+=("$entry")
    elif [[ -d $entry && -d $there && ! -L $entry && ! -L $there ]]; then
      move_in "$entry" "$there" || return
    fi
  done
  ((${#new[@]} == 0)) || printf '%s\0' "${new[@]}" | xargs -0 mv -t "$2"
}

remove_staging() { chmod -R u+rwx "$staging" && rm -rf "$staging"; } 2>/dev/null

# The files arrive in a folder of their own, so that the job gets either whole ones or none.
fetch_folder() {
  local found bytes room
  found=$(restic $((limit_s < 30 ? limit_s : 30)) "$read_from" --no-lock snapshots latest --json) || explain $?
  [[ $found =~ \"total_bytes_processed\":([0-9]+).*\"id\":\"([0-9a-f]+) ]] || explain 1
  bytes=${BASH_REMATCH[1]} found=${BASH_REMATCH[2]} room=$(df -B1 --output=avail . | tail -n 1)
  ((bytes * 2 * $(grep -c . <<<"$FOLDERS") < room)) ||
    give_up "its $(in_gb "$bytes") would leave the job too little of the disk"
  trap remove_staging EXIT
  restic $((limit_s > SECONDS ? limit_s - SECONDS : 1)) "$read_from" --no-lock restore "$found" \
    --exclude-xattr '*' --target "$staging" >/dev/null || explain $?
  move_in "$staging" "$PWD" 2>/dev/null || warn 'only a part of it could be put in place'
  remove_staging
  [[ -z $write_to ]] || fingerprint >"$record.fingerprint"
  note "restored $(in_gb "$bytes") in $SECONDS s"
}

restore_folder() {
  local outcome='it is not cached' private
  { mkdir -p "$folder" && cd -P "$folder" && [[ -w . ]]; } 2>/dev/null || give_up "the job's user cannot write there"
  # Other runs read the cache, so it must hold no login and no runner's key.
  for private in "$HOME" "$HOME/.docker" "$STATE" "$RUNNER_DIR"; do
    [[ $(readlink -m "$private")/ != "${PWD%/}"/* ]] || give_up "it holds $private"
  done
  printf '%s' "$PWD" >"$record"
  outcome='it starts cold'
  [[ $read_from ]] || give_up 'the default branch has saved nothing lately'
  [[ -x $own/restic ]] || give_up 'restic could not be downloaded'
  staging=$PWD/.provisioner-restoring
  fetch_folder
}

# This prints the files that a process still has open for writing, as restic's patterns.
list_unfinished() {
  find /proc/[0-9]*/fd -maxdepth 1 -perm -u+w -type l -printf '%l\0' 2>/dev/null |
    while IFS= read -rd '' file; do
      [[ $file != "$PWD"/* ]] || printf '%s\0' "$file"
    done | sed -z 's/[][*?\\]/\\&/g; s/^/--exclude=/'
}

save_folder() {
  local outcome='it was not saved' now bytes left_out
  [[ $write_to && -e $record ]] || return 0
  cd -P "$folder" 2>/dev/null && [[ $PWD == "$(<"$record")" ]] || give_up 'the job has moved or removed it'
  [[ -z $(find . -xdev ! -type l ! -readable -print -quit 2>/dev/null) ]] ||
    give_up "the job's user cannot read all of it. Give a container the option --user $EUID"
  now=$(fingerprint)
  if grep -qsxF "$now" "$record.fingerprint" || [[ -z $(ls -A) ]]; then
    note "nothing to save, as found in $SECONDS s" && return
  fi
  bytes=$(find . -xdev -type f -printf '%i %s\n' | awk '!seen[$1]++ { sum += $2 } END { printf "%.0f", sum }')
  ((bytes <= MOST_GB * 10 ** 9)) || give_up "it has $(in_gb "$bytes"), and the limit is $MOST_GB GB"
  [[ -x $own/restic ]] || give_up 'restic could not be downloaded'
  mapfile -td '' left_out < <(list_unfinished)
  # Hugging Face keeps its login among its caches.
  left_out+=(--exclude={"$PWD",huggingface}/{token,stored_tokens})
  restic 30 "$write_to" --no-lock cat config >/dev/null || explain $?
  # Each machine has other inodes, so only a file's size and time can say that it is unchanged.
  restic $save_s "$write_to" backup . --host ci --group-by host --ignore-inode --ignore-ctime \
    --one-file-system "${left_out[@]}" >/dev/null || explain $?
  echo "$now" >"$record.fingerprint"
  note "saved $(in_gb "$bytes") in $SECONDS s"
}

# The argument is the folder of the runner's logs. Only those tell a hook how the job went.
has_failed() {
  local logs=("$1"/Worker_*.log)
  ((${#logs[@]})) && grep -qaE "StepsRunner\] .* current step result '(Failed|Canceled)'" "${logs[-1]}"
}

case $1 in
  restore)
    notes=$own/notes limit_s=$((RESTORE_BY - $(date +%s)))
    # The two clocks may differ, and a long pre-runner script may have used the time up.
    ((limit_s > BOOT_S / 10)) || limit_s=$((BOOT_S / 10 + 1))
    ((limit_s < BOOT_S * 2 / 3)) || limit_s=$((BOOT_S * 2 / 3 + 1))
    # A machine that has nothing to read and may not write needs no program.
    [[ -x $own/restic ]] || ! grep -qv ^:: <<<"$FOLDERS" || fetch_program "$RESTIC_PINS" "$own/restic" >&2
    for_each_folder restore_folder
    ;;
  begin) : >"$own/job-$2" ;;
  end)
    notes=$own/notes-$2
    cp "$own/notes" "$notes"
    # A job that failed or is still at work may have left half a file, so its mark bars a save.
    has_failed "${3:-$own}" || rm -f "$own/job-$2"
    marks=("$own"/job-*)
    if ((${#marks[@]} == 0)); then
      for_each_folder save_folder
    elif grep -q '^[^:]*:[^:]' <<<"$FOLDERS"; then
      echo '- Nothing was saved, since a job on this machine has failed or is still running.' >>"$notes"
    fi
    ;;
esac
