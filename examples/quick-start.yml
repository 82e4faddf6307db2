# One job on an A10G. PROVISIONER_ROLE and RUNNER_PAT are what "provisioner init" makes.
name: GPU tests

on:
  push:
    branches: [main]

permissions: {}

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
          gpu: A10G
          aws-role: ${{ vars.PROVISIONER_ROLE }}
          github-token: ${{ secrets.RUNNER_PAT }}
  test:
    needs: start
    runs-on: ${{ needs.start.outputs.label }}
    steps:
      - run: nvidia-smi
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
          label: ${{ needs.start.outputs.label }}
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
