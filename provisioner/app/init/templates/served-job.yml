# A job that asks for a label of .github/runners.yml gets a machine from gpu-dispatcher.yml.
name: GPU tests

on:
  push:
    branches: [__BRANCH__]
  workflow_dispatch:

permissions: {}

jobs:
  test:
    runs-on: __LABEL__ # the run's id keeps other runs off this machine
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - run: nvidia-smi # put your own steps here
