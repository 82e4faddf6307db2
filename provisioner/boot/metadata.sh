#!/bin/bash
# Asks a cloud's metadata service about this machine. This is a part of vm.sh and of work.sh.

ask() { curl -fs -m 2 --noproxy '*' "$@"; }

# part: ec2
ask_ec2() {
  local at=${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254} header=X-aws-ec2-metadata-token
  ask -X PUT -H "$header-ttl-seconds: 9" "$at/latest/api/token" | sed "s/^/$header: /" |
    ask -H @- "$at/latest/$1"
}
# end of part

# part: google
ask_google() {
  ask -H 'Metadata-Flavor: Google' "http://${GCE_METADATA_HOST:-metadata.google.internal}/computeMetadata/v1/$1"
}
# end of part
