# Ends machines that every other layer missed. This is free in a public repository, and
# docs/teardown.md says what it costs in a private one.
name: Reap GPU machines

on:
  schedule:
    - cron: "37 * * * *" # off the hour, when scheduled runs are most often late
  workflow_dispatch:

permissions: {}

concurrency: reap

jobs:
  reap:
    runs-on: ubuntu-slim
    environment: provisioner
    timeout-minutes: 14
    permissions:
      actions: read # shows which runs are over
      contents: read # also for the places in .github/runners.yml
      id-token: write # for the AWS role
    steps:
      - uses: OWNER/REPO@SHA
        with:
          mode: reap
          # true re-runs a run whose GPU job waits for a lost machine, and needs "actions: write".
          # It repeats the jobs that had succeeded, a deploy included.
          rescue: false
          aws-role: ${{ vars.PROVISIONER_ROLE }}
          github-token: ${{ secrets.RUNNER_PAT }}

  # A re-run does not wake serve's dispatcher, so this does. It is skipped unless the variable holds
  # the name of that workflow's file, such as serve-dispatcher.yml. In a public repository, the
  # schedule "7-57/10 * * * *" shortens the wait to 10 minutes at no cost.
  wake-dispatcher:
    if: vars.PROVISIONER_DISPATCHER
    runs-on: ubuntu-slim
    timeout-minutes: 5
    permissions: { actions: write }
    steps:
      - run: gh workflow run "$DISPATCHER" --ref "$GITHUB_REF"
        env:
          DISPATCHER: ${{ vars.PROVISIONER_DISPATCHER }}
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
