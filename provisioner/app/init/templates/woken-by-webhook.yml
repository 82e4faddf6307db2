# The webhook starts it when such a job is queued, in any workflow.
name: GPU dispatcher

on:
  workflow_dispatch: # for the webhook, for its own hand-over, and for gpu-reaper.yml
  push: # it then tells the webhook which labels it serves
    branches: [__BRANCH__]
    paths: [.github/runners.yml]
