# CUDA end-to-end tests in a container, after the build, with a status on the commit that was built.
# Require that status. It fails if start does, and stays missing for a fork.
name: CUDA end-to-end

on: # zizmor: ignore[dangerous-triggers] only the GPU job, which has no secret, runs the built commit
  workflow_run:
    workflows: [Build]
    types: [completed]

permissions: {}

env:
  RUNNERS: |
    - runs-on: cuda-${{ github.run_id }}-${{ github.run_attempt }}
      common-labels: false # keeps a job that asks only for self-hosted off this GPU
      gpu: A10G
      aws-disk: 100
      capacity-wait: 10m

jobs:
  start:
    # A fork's code must not reach a machine in your account.
    if: >-
      github.event.workflow_run.conclusion == 'success' &&
      github.event.workflow_run.head_repository.full_name == github.repository
    runs-on: ubuntu-latest
    environment: provisioner
    permissions: { actions: read, contents: read, id-token: write, statuses: write }
    outputs:
      label: ${{ steps.gpu.outputs.label }}
    steps:
      - uses: OWNER/REPO@SHA
        with: { mode: status, status-result: pending }
      - uses: OWNER/REPO@SHA
        id: gpu
        with:
          mode: start
          runs-on-list: ${{ env.RUNNERS }}
          aws-role: ${{ vars.PROVISIONER_ROLE }}
          github-token: ${{ secrets.RUNNER_PAT }}
  test:
    needs: start
    runs-on: ${{ needs.start.outputs.label }}
    permissions: { contents: read }
    timeout-minutes: 60
    container:
      image: nvidia/cuda:12.8.1-devel-ubuntu24.04 # zizmor: ignore[unpinned-images] pin your own
      # 1001 is the runner's user, who must be able to remove what the job writes.
      options: --gpus all --user 1001
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: { persist-credentials: false, ref: "${{ github.event.workflow_run.head_sha }}" }
      - run: ./run-e2e-tests.sh
  stop:
    needs: [start, test]
    if: always() && needs.start.result != 'skipped'
    runs-on: ubuntu-latest
    environment: provisioner
    permissions: { actions: read, contents: read, id-token: write, statuses: write }
    steps:
      - uses: OWNER/REPO@SHA
        with:
          mode: stop
          runs-on-list: ${{ env.RUNNERS }}
          aws-role: ${{ vars.PROVISIONER_ROLE }}
          github-token: ${{ secrets.RUNNER_PAT }}
      - uses: OWNER/REPO@SHA
        if: always()
        with: { mode: status, status-result: "${{ needs.test.result }}" }
