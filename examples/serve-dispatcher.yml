# Gives a machine to each job that asks for a label of .github/runners.yml. The workflows that it
# serves need no other change. docs/serve.md says what it costs.
name: Serve GPU jobs

on: # zizmor: ignore[dangerous-triggers] it runs no code of the run that woke it
  workflow_run:
    workflows: [CI]
    types: [requested, in_progress]
  workflow_dispatch: # for its own hand-over, and for the reaper's backstop

permissions: {}

concurrency: serve # one at a time; never add cancel-in-progress

jobs:
  serve:
    runs-on: ubuntu-latest
    environment: provisioner
    permissions:
      actions: write # reads jobs, cancels a run that can get no machine, and re-runs a spot loss
      contents: read
      id-token: write # for the AWS role
      statuses: write # says on the commit why a run was cancelled
    steps:
      - uses: OWNER/REPO@SHA
        with:
          mode: serve
          workflows: CI # as in the trigger above
          aws-role: ${{ vars.PROVISIONER_ROLE }}
          store: ${{ vars.PROVISIONER_STORE }}
          github-token: ${{ secrets.RUNNER_PAT }}
