name: Reap GPU machines

on:
  schedule:
    - cron: "7,22,37,52 * * * *" # off the hour, when scheduled runs are most often late
  workflow_dispatch:

permissions: {}

concurrency: reap

jobs:
  reap:
    runs-on: ubuntu-latest
    timeout-minutes: 14
    permissions:
      actions: write # read shows which runs are over; only rescue needs write
      contents: read
      id-token: write # for the role of iam/github-oidc-role.yml
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: { persist-credentials: false, sparse-checkout: provisioner }
      - uses: aws-actions/configure-aws-credentials@8df5847569e6427dd6c4fb1cf565c83acfa8afa7 # v6.0.0
        with:
          role-to-assume: ${{ vars.PROVISIONER_ROLE }}
          aws-region: us-east-1
      - uses: ./provisioner
        with:
          mode: reap
          aws-region: all
          rescue: true
          github-token: ${{ secrets.RUNNER_PAT }}
