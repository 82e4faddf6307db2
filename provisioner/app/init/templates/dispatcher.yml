# Gives a machine to each job that asks for a label of .github/runners.yml.
# To serve another workflow, add its name to both lists below.
name: GPU dispatcher

on: # zizmor: ignore[dangerous-triggers] it runs no code of the run that woke it
  workflow_run:
    workflows: [GPU tests]
    types: [requested, in_progress]
  workflow_dispatch: # for its own hand-over, and for gpu-reaper.yml

permissions: {}

concurrency: gpu-dispatcher # one at a time; never add cancel-in-progress

jobs:
  serve:
    runs-on: ubuntu-latest__ENVIRONMENT__
    permissions:
      actions: write # reads jobs, and cancels a run that can get no machine
      contents: read # for runners.yml
      id-token: write # for the AWS role
      statuses: write # says on the commit why a run was cancelled
    steps:
      - uses: __ACTION__
        with:
          mode: serve
          workflows: GPU tests
          aws-role: ${{ vars.PROVISIONER_ROLE }}
          store: ${{ vars.PROVISIONER_STORE }}
          monthly-budget: ${{ vars.PROVISIONER_BUDGET }}
          github-token: ${{ secrets.RUNNER_PAT }}
