#!/bin/bash
# Claims some of a host's cards for one lease. Each card has a lock, which hold.sh keeps open. Such a
# lease has the host's own lock in common with its neighbours, and so keeps out one that wants it all.
# Given: CARDS_SCRIPT, GPU_SCRIPT, and WANTED, which has a line for each GPU that will do: its vendor,
# how many, and what gpu.sh takes after the count.
# shellcheck disable=SC2154,SC2034,SC2016 # host.sh shares its variables, and a login shell expands.

# Leases choose one at a time. Two could otherwise each take half of what both need.
take_turn() {
  make_lock "$locks-choosing.lock"
  exec 7<"$locks-choosing.lock"
  flock -w 60 7 || later 'other leases are still choosing their cards'
}

# The profile may put the GPU's tools on the path. Nothing that it starts may inherit our locks.
in_a_login() (
  for lock in 7 9 $card_locks; do exec {lock}<&-; done
  exec bash -lc "$@" 2>/dev/null
)

let_go() { for lock in "$@"; do exec {lock}<&-; done; }

# This also passes over a card of another model, and one that has failed.
is_sound() {
  local words
  read -ra words <<<"$gate"
  in_a_login "export CUDA_DEVICE_ORDER=PCI_BUS_ID GPU_TRIES=1; unset {CUDA,HIP,ROCR}_VISIBLE_DEVICES
    export $variable=$1; $GPU_SCRIPT" gpu.sh 1 "${words[@]}" >/dev/null
}

# This succeeds once it holds enough cards of one kind. It notes whether it saw any that were taken.
claim_one_kind() {
  local variable=CUDA_VISIBLE_DEVICES found allowed number id lock numbers=() ids=()
  [[ $vendor == nvidia ]] || variable=ROCR_VISIBLE_DEVICES
  found=$(in_a_login "$CARDS_SCRIPT"'echo; echo "allowed ${!2-all}"
    list_cards "$1" | sed "s/^/card /"; list_used_cards "$1" | sed "s/^/used /"' - "$vendor" $variable)
  # The profile may have set some cards aside for this user.
  allowed=,$(sed -n 's/^allowed //p' <<<"$found"),
  while ((${#ids[@]} < count)) && read -r _ number id; do
    [[ $allowed == ,all, || $allowed == *,"$number",* || $allowed == *,"$id",* ]] || continue
    make_lock "$locks-$id.lock"
    exec {lock}<"$locks-$id.lock"
    if grep -qxF "used $id" <<<"$found" || ! flock -n "$lock"; then
      some_are_taken=1
    elif card_locks="$card_locks $lock" is_sound "$number" </dev/null; then
      card_locks+=" $lock" numbers+=("$number") ids+=("$id")
      continue
    fi
    let_go "$lock"
  done < <(grep -E '^card [0-9]+ [A-Za-z0-9-]+$' <<<"$found")
  ((${#ids[@]} == count)) || return
  share=$(IFS=, && printf '%s=%q\n' VENDOR "$vendor" CARDS "${numbers[*]}" CARD_IDS "${ids[*]}" \
    PARTS "${numbers[*]}" ALL_PARTS "$(grep -c '^card ' <<<"$found")")
}

claim_cards() {
  local vendor count gate some_are_taken=''
  flock -sn 9 || return
  while read -r vendor count gate; do
    claim_one_kind </dev/null && return
    # shellcheck disable=SC2086 # It is a list of numbers.
    let_go $card_locks
    card_locks=''
  done <<<"$WANTED"
  # If waiting would not help, the lease takes the whole host, and the gate says what is wrong with it.
  [[ -z $some_are_taken ]] && flock -n 9
}
