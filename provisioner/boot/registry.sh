#!/bin/bash
# Lets Docker pull from the cloud's own registry as the machine's identity. This is a part of vm.sh.
# Given: HELPER_PINS, HELPER_SCRIPT, and DOCKER_PULL if the entry has that.
# shellcheck disable=SC2154,SC1091,SC2329 # vm.sh shares its variables, and one cloud's part is sent.

# part: ec2
helper=docker-credential-ecr-login registries='[0-9]{12}\.dkr\.ecr\.[a-z0-9-]+\.amazonaws\.com(\.cn)?'
list_own_registries() {
  local about account
  about=$(ask_ec2 dynamic/instance-identity/document | tr -d ' \n')
  [[ $about =~ \"accountId\":\"([0-9]+) ]] && account=${BASH_REMATCH[1]} &&
    [[ $about =~ \"region\":\"([a-z0-9-]+) ]] || return 0
  echo "$account.dkr.ecr.${BASH_REMATCH[1]}.amazonaws.com$([[ ${BASH_REMATCH[1]} == cn-* ]] && echo .cn)"
}
# end of part

# part: google
helper=docker-credential-gcr registries='[a-z0-9-]+-docker\.pkg\.dev|([a-z]+\.)?gcr\.io'
list_own_registries() {
  printf '%s\n' {us,europe,asia}-docker.pkg.dev {us.,eu.,asia.,}gcr.io
  ask_google instance/zone | sed -E 's|.*/(.*)-.*|\1-docker.pkg.dev\n|'
}
# end of part

# Docker takes a helper only for a host that is named. A login that the script made comes first.
use_the_registry() {
  local folder=/usr/local/lib/provisioner host named='' settings=$home/.docker/config.json
  mkdir -p $folder /usr/local/bin
  # The pre-runner script may have set a proxy.
  (path=$PATH && . "$state/exports" && PATH=$path && fetch_program "$HELPER_PINS" "$folder/$helper") ||
    { warn "$helper could not be downloaded, so a private image needs a login" && return; }
  printf '#!/bin/bash\nhelper=%s\n%s' "$folder/$helper" "$HELPER_SCRIPT" |
    install /dev/stdin /usr/local/bin/docker-credential-provisioner
  for host in $({ list_own_registries; tr ' ' '\n' <<<"${DOCKER_PULL-}"; } | cut -d / -f 1 | grep -Ex "$registries"); do
    grep -qsE "[\"/]$host\"" "$settings" || named+=", \"$host\": \"provisioner\""
  done
  add_docker_settings <<<"{\"credHelpers\": {${named#,}}}" || warn 'a private image needs a login'
}
