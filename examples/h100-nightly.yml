# Two H100s each night. On EC2 that is a machine with eight, so the price and the time are capped.
name: H100 nightly

on:
  schedule:
    - cron: "41 2 * * *"
  workflow_dispatch:

permissions: {}

concurrency:
  group: h100-nightly
  cancel-in-progress: true

env:
  RUNNERS: |
    - runs-on: h100-${{ github.run_id }}-${{ github.run_attempt }}
      common-labels: false # keeps a job that asks only for self-hosted off this GPU
      gpu: "H100:2"
      aws-capacity-reservation: ${{ vars.H100_RESERVATION }}
      capacity-wait: 20m
      boot-timeout: 20m
      max-lifetime: 2h
      idle-timeout: 10m
      max-hourly-price: 60
      fallback:
        - aws-region: us-east-2
        - aws-region: us-west-2

jobs:
  start:
    runs-on: ubuntu-latest
    environment: provisioner
    permissions: { actions: read, contents: read, id-token: write }
    outputs:
      label: ${{ steps.gpu.outputs.label }}
    steps:
      - uses: OWNER/REPO@SHA
        id: gpu
        with:
          mode: start
          runs-on-list: ${{ env.RUNNERS }}
          evidence-dir: evidence
          aws-role: ${{ vars.PROVISIONER_ROLE }}
          github-token: ${{ secrets.RUNNER_PAT }}
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        if: always()
        with: { name: "start-${{ github.run_attempt }}", path: evidence }
  test:
    needs: start
    runs-on: ${{ needs.start.outputs.label }}
    permissions: { contents: read }
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: { persist-credentials: false }
      - run: ./run-distributed-tests.sh
        env: { CUDA_VISIBLE_DEVICES: "0,1" }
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
          evidence-dir: evidence
          aws-role: ${{ vars.PROVISIONER_ROLE }}
          github-token: ${{ secrets.RUNNER_PAT }}
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        if: always()
        with: { name: "stop-${{ github.run_attempt }}", path: evidence }
  # Require this check. If start fails, test is skipped, and GitHub counts a skipped check as passed.
  result:
    needs: [start, test, stop]
    if: always()
    runs-on: ubuntu-slim
    steps:
      - run: test "$RESULTS" = "success success success"
        env:
          RESULTS: ${{ join(needs.*.result, ' ') }}
