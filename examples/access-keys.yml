# With stored AWS keys, and one list for start and stop.
name: GPU tests

on: push

permissions:
  contents: read
  actions: read # lets stop see which jobs still need a machine

env:
  RUNNERS: |
    - runs-on: cuda-${{ github.run_id }}-${{ github.run_attempt }}
      common-labels: false # keeps a job that asks only for self-hosted off this GPU
      aws-type: [g5.2xlarge, g5.4xlarge]

jobs:
  start:
    runs-on: ubuntu-latest
    outputs:
      label: ${{ steps.gpu.outputs.label }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: { persist-credentials: false }
      - uses: OWNER/REPO@SHA
        id: gpu
        with:
          mode: start
          runs-on-list: ${{ env.RUNNERS }}
          github-token: ${{ secrets.RUNNER_PAT }}
          AWS_ACCESS_KEY: ${{ secrets.AWS_ACCESS_KEY }}
          AWS_SECRET_KEY: ${{ secrets.AWS_SECRET_KEY }}
  test:
    needs: start
    runs-on: ${{ needs.start.outputs.label }}
    steps:
      - run: nvidia-smi
  stop:
    needs: [start, test]
    if: always()
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: { persist-credentials: false }
      - uses: OWNER/REPO@SHA
        with:
          mode: stop
          runs-on-list: ${{ env.RUNNERS }}
          github-token: ${{ secrets.RUNNER_PAT }}
          AWS_ACCESS_KEY: ${{ secrets.AWS_ACCESS_KEY }}
          AWS_SECRET_KEY: ${{ secrets.AWS_SECRET_KEY }}
  # Require this check. If start fails, test is skipped, and GitHub counts a skipped check as passed.
  result:
    needs: [start, test, stop]
    if: always()
    runs-on: ubuntu-slim
    steps:
      - run: test "$RESULTS" = "success success success"
        env:
          RESULTS: ${{ join(needs.*.result, ' ') }}
