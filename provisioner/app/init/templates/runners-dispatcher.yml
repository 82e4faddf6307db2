# yaml-language-server: $schema=https://raw.githubusercontent.com/__REPOSITORY__/__COMMIT__/provisioner/runners.schema.json
# The machines that jobs can ask for by label. The line above lets an editor complete the keys.
- runs-on: __LABEL__
  gpu: __GPU____TYPES__
  aws-region: __REGION__ # a list of regions is tried in order
  aws-spot: true # spot, then on-demand; a job that loses its spot machine is run again
  max-machines: 8 # further jobs wait their turn
  max-lifetime: 6h30m # a machine powers off then, even during a job
