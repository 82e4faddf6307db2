# Ends any machine that outlived its run, in case everything else has failed.
name: GPU reaper

on:
  schedule:
    - cron: "__MINUTES__ * * * *" # off the hour, when scheduled runs are most often late
  workflow_dispatch:

permissions: {}

concurrency: gpu-reaper

jobs:
  reap:
    runs-on: ubuntu-slim__ENVIRONMENT__
    timeout-minutes: 14
    permissions:
      actions: read # shows which runs are over
      contents: read # for the places in runners.yml
      id-token: write # for the AWS role
    steps:
      - uses: __ACTION__
        with:
          mode: reap__COVERED__
          aws-role: ${{ vars.PROVISIONER_ROLE }}
          store: ${{ vars.PROVISIONER_STORE }}
          __LOGIN__
