# One job gives a machine to each GPU job of its own run. No job should need it.
name: GPU tests

on:
  push:
    branches: [main]

permissions: {}

jobs:
  serve:
    runs-on: ubuntu-latest
    environment: provisioner
    permissions:
      actions: write # reads jobs, and cancels the run if a job can get no machine
      contents: read
      id-token: write # for the AWS role
    steps:
      - uses: OWNER/REPO@SHA
        with:
          mode: serve
          runs-on-list: "{ runs-on: l4, gpu: L4, max-machines: 2 }"
          aws-role: ${{ vars.PROVISIONER_ROLE }}
          store: ${{ vars.PROVISIONER_STORE }}
          github-token: ${{ secrets.RUNNER_PAT }}
  test:
    strategy:
      fail-fast: false
      matrix: { shard: [1, 2, 3, 4, 5] }
    runs-on: l4-${{ github.run_id }} # the run id keeps other runs' jobs off these machines
    permissions: { contents: read }
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: { persist-credentials: false }
      - run: ./run-tests.sh "$SHARD"
        env: { SHARD: "${{ matrix.shard }}" }
  # Require this check. It stands for every shard, however many there are.
  result:
    needs: test
    if: always()
    runs-on: ubuntu-slim
    steps:
      - run: test "$RESULTS" = "success"
        env:
          RESULTS: ${{ join(needs.*.result, ' ') }}
