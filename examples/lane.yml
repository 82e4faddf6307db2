# One lane of lanes.yml. Its label is the GPU's name and the run's id, so that its stop job ends
# only this lane's machine, even if the start job was cancelled before it could set an output.
name: Lane

on:
  workflow_call:
    inputs:
      gpu: { type: string, required: true }
    secrets:
      RUNNER_PAT: { required: true }

permissions: {}

jobs:
  start:
    runs-on: ubuntu-latest
    environment: provisioner
    permissions: { actions: read, contents: read, id-token: write }
    steps:
      - uses: OWNER/REPO@SHA
        with:
          mode: start
          gpu: ${{ inputs.gpu }}
          label: ${{ inputs.gpu }}-${{ github.run_id }}
          aws-role: ${{ vars.PROVISIONER_ROLE }}
          github-token: ${{ secrets.RUNNER_PAT }}
  test:
    needs: start
    runs-on: ${{ inputs.gpu }}-${{ github.run_id }}
    permissions: { contents: read }
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: { persist-credentials: false }
      - run: ./run-tests.sh "$GPU"
        env:
          GPU: ${{ inputs.gpu }}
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
          label: ${{ inputs.gpu }}-${{ github.run_id }}
          aws-role: ${{ vars.PROVISIONER_ROLE }}
          github-token: ${{ secrets.RUNNER_PAT }}
