# A matrix in which each GPU row gets a machine of its own, for as long as its job runs.
name: Periodic shards

on:
  schedule:
    - cron: "17 */8 * * *"
  workflow_dispatch:

permissions: {}

env:
  RUNNERS: |
    - { runs-on: linux.gpu, gpu: L4, common-labels: false }
    - { runs-on: linux.gpu.4, gpu: "L4:4", common-labels: false }

jobs:
  start:
    runs-on: ubuntu-latest
    environment: provisioner
    permissions: { actions: read, contents: read, id-token: write }
    outputs:
      matrix: ${{ steps.gpu.outputs.matrix }}
    steps:
      - uses: OWNER/REPO@SHA
        id: gpu
        with:
          mode: start
          runs-on-list: ${{ env.RUNNERS }}
          test-matrix: |
            { include: [
              { config: "default", shard: 1, num_shards: 2, runner: "linux.gpu" },
              { config: "default", shard: 2, num_shards: 2, runner: "linux.gpu" },
              { config: "distributed", shard: 1, num_shards: 1, runner: "linux.gpu.4" },
              { config: "cpu", shard: 1, num_shards: 1, runner: "ubuntu-latest" },
            ]}
          aws-role: ${{ vars.PROVISIONER_ROLE }}
          store: ${{ vars.PROVISIONER_STORE }}
          github-token: ${{ secrets.RUNNER_PAT }}
  test:
    # Without this, the check's name would hold the runner's label, which is new in every run.
    name: test (${{ matrix.config }}, ${{ matrix.shard }} of ${{ matrix.num_shards }})
    needs: start
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.start.outputs.matrix) }}
    runs-on: ${{ matrix.runner }}
    permissions: { contents: read }
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: { persist-credentials: false }
      - run: ./run-tests.sh "$CONFIG" "$SHARD"
        env:
          CONFIG: ${{ matrix.config }}
          SHARD: ${{ matrix.shard }}/${{ matrix.num_shards }}
  stop:
    needs: [start, test]
    if: always()
    runs-on: ubuntu-latest
    environment: provisioner
    permissions: { actions: read, contents: read, id-token: write }
    steps:
      - uses: OWNER/REPO@SHA
        with:
          mode: stop
          runs-on-list: ${{ env.RUNNERS }}
          aws-role: ${{ vars.PROVISIONER_ROLE }}
          github-token: ${{ secrets.RUNNER_PAT }}
  # Require this check. If start fails, test is skipped, and GitHub counts a skipped check as passed.
  result:
    needs: [start, test, stop]
    if: always()
    runs-on: ubuntu-slim
    steps:
      - run: test "$RESULTS" = "success success success"
        env:
          RESULTS: ${{ join(needs.*.result, ' ') }}
