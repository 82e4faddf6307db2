# Starts the machine of .github/runners.yml, runs a job on it, and stops it.
# Only the default branch may start one. "provisioner init --trust" adds other triggers.
name: GPU tests

on:
  push:
    branches: [__BRANCH__]
  workflow_dispatch:

permissions: {}

jobs:
  start:
    runs-on: ubuntu-latest__ENVIRONMENT__
    permissions:
      actions: read # shows whether another job needs a machine
      contents: read # for runners.yml
      id-token: write # for the AWS role
    outputs:
      label: ${{ steps.gpu.outputs.label }}
    steps:
      - uses: __ACTION__
        id: gpu
        with:
          mode: start
          runs-on-list: .github/runners.yml
          label: gpu-${{ github.run_id }}-${{ github.run_attempt }}
          aws-role: ${{ vars.PROVISIONER_ROLE }}
          store: ${{ vars.PROVISIONER_STORE }}
          monthly-budget: ${{ vars.PROVISIONER_BUDGET }}
          __LOGIN__

  test:
    needs: start
    runs-on: ${{ needs.start.outputs.label }}
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - run: nvidia-smi # put your own steps here

  stop:
    needs: [start, test]
    if: always()
    runs-on: ubuntu-latest__ENVIRONMENT__
    permissions:
      actions: read # shows whether another job needs a machine
      contents: read # for runners.yml
      id-token: write # for the AWS role
    steps:
      - uses: __ACTION__
        with:
          mode: stop
          runs-on-list: .github/runners.yml
          label: ${{ needs.start.outputs.label }}
          aws-role: ${{ vars.PROVISIONER_ROLE }}
          store: ${{ vars.PROVISIONER_STORE }}
          __LOGIN__

  # Require this check. If start fails, test is skipped, and GitHub counts a skipped check as passed.
  result:
    needs: [start, test, stop]
    if: always()
    runs-on: ubuntu-slim
    steps:
      - run: test "$RESULTS" = "success success success"
        env:
          RESULTS: ${{ join(needs.*.result, ' ') }}
