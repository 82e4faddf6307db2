# Keep this as .github/runners.yml. Serve gives a machine to any job that asks for one of these
# labels, as in "runs-on: l4".
- runs-on: l4
  gpu: L4
  fallback:
    - aws-region: us-west-2

- runs-on: linux-amd64-gpu-h100-latest-2
  gpu: "H100:2"
  gcp-project: my-project
  # Google sells a machine with two H100s only as spot or flex-start.
  gcp-spot: true
  gcp-flex-start: true
  max-machines: 2

# One host takes one job at a time, so the shards of a matrix run in turn.
- runs-on: linux.rocm.gpu
  ssh-host: ci@rocm-1.example.com
