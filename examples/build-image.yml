# Rebuilds the image monthly, because GitHub refuses a runner some 30 days after its successor.
name: Build the runner image

on:
  schedule:
    - cron: "23 4 1 * *"
  workflow_dispatch:

permissions: {}

concurrency: build-image

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 110
    permissions: { contents: read, id-token: write }
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: { persist-credentials: false }
      - uses: aws-actions/configure-aws-credentials@8df5847569e6427dd6c4fb1cf565c83acfa8afa7 # v6.0.0
        with:
          role-to-assume: ${{ vars.PACKER_ROLE }} # with the permissions of Packer's Amazon plugin
          role-duration-seconds: 7200
          aws-region: us-east-1
      - uses: hashicorp/setup-packer@ce93c3c08a6c2ff2275bf4b54ff0d9a75f6c9789
      - run: packer init ami
      - run: packer build ami
