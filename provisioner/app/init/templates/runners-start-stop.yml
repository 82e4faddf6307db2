# yaml-language-server: $schema=https://raw.githubusercontent.com/__REPOSITORY__/__COMMIT__/provisioner/runners.schema.json
# The machine that workflows/gpu-tests.yml starts. The line above lets an editor complete the keys.
- gpu: __GPU____TYPES__
  aws-region: __REGION__ # a list of regions is tried in order
  aws-spot: false # true tries spot first, which is cheaper and can be taken back during a job
  capacity-wait: 10m # how long to keep trying while everything is sold out
  max-lifetime: 6h30m # the machine powers off then, even during a job
  common-labels: false # so that a job for any "self-hosted" runner cannot take it
