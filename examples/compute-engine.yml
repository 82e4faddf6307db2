# An L4 on Compute Engine, or else on EC2. For Google alone, drop the fallback and the AWS login.
name: L4 in either cloud

on:
  push:
    branches: [main]

permissions: {}

env:
  RUNNERS: |
    - runs-on: l4-${{ github.run_id }}-${{ github.run_attempt }}
      common-labels: false # keeps a job that asks only for self-hosted off this GPU
      gpu: L4
      gcp-zone: [us-central1-a, us-central1-b, us-east1-c]
      gcp-spot: true
      fallback:
        - aws-region: us-east-1

jobs:
  start:
    runs-on: ubuntu-latest
    environment: provisioner
    permissions: { actions: read, contents: read, id-token: write }
    outputs:
      label: ${{ steps.gpu.outputs.label }}
    steps:
      - uses: google-github-actions/auth@7c6bc770dae815cd3e89ee6cdf493a5fab2cc093 # v3.0.0
        with:
          project_id: ${{ vars.GCP_PROJECT }}
          workload_identity_provider: ${{ vars.GCP_IDENTITY_PROVIDER }}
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
    steps:
      - run: nvidia-smi
  stop:
    needs: [start, test]
    if: always()
    runs-on: ubuntu-latest
    environment: provisioner
    permissions: { actions: read, contents: read, id-token: write }
    steps:
      - uses: google-github-actions/auth@7c6bc770dae815cd3e89ee6cdf493a5fab2cc093 # v3.0.0
        with:
          project_id: ${{ vars.GCP_PROJECT }}
          workload_identity_provider: ${{ vars.GCP_IDENTITY_PROVIDER }}
      - uses: OWNER/REPO@SHA
        if: always()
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
