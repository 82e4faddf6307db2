# Checks this commit against real AWS and real GitHub, which the tests cannot reach. It starts one
# machine and stops it. In a fork, "provisioner init" makes the variable and the secret.
name: live

on:
  workflow_dispatch:
    inputs:
      gpu:
        description: The GPU to ask for
        default: T4
      region:
        description: The AWS region
        default: us-east-1

permissions: {}

concurrency: live

jobs:
  doctor:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    permissions: { actions: read, contents: read, id-token: write }
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: { persist-credentials: false }
      - uses: ./provisioner
        with:
          mode: doctor
          live: true
          gpu: ${{ inputs.gpu }}
          aws-region: ${{ inputs.region }}
          aws-role: ${{ vars.PROVISIONER_ROLE }}
          github-token: ${{ secrets.RUNNER_PAT }}
      # Doctor stops its own machine. This step is for a doctor that was killed.
      - if: always()
        uses: ./provisioner
        with:
          mode: stop
          aws-region: ${{ inputs.region }}
          aws-role: ${{ vars.PROVISIONER_ROLE }}
          github-token: ${{ secrets.RUNNER_PAT }}
