# To serve another workflow, add its name to both lists below.
name: GPU dispatcher

on: # zizmor: ignore[dangerous-triggers] it runs no code of the run that woke it
  workflow_run:
    workflows: [GPU tests]
    types: [requested, in_progress]
  workflow_dispatch: # for its own hand-over, and for gpu-reaper.yml
