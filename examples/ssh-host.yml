# Builds a pull request on a fixed L4 host once it has the label gpu, and always fetches the log.
name: L4 build

on:
  pull_request:
    types: [labeled, synchronize]

permissions: {}

env:
  HOST: |
    ssh-host: ci@l4.example.com
    gpu: L4
    capacity-wait: 30m
    max-lifetime: 1h

jobs:
  build:
    # A fork's run gets no key.
    if: >-
      contains(github.event.pull_request.labels.*.name, 'gpu') &&
      github.event.pull_request.head.repo.full_name == github.repository
    concurrency:
      group: l4-${{ github.event.pull_request.number }}
      cancel-in-progress: true
    runs-on: ubuntu-latest
    timeout-minutes: 100
    permissions: { contents: read }
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: { persist-credentials: false }
      - uses: OWNER/REPO@SHA
        with:
          mode: run
          runs-on-list: ${{ env.HOST }}
          ssh-key: ${{ secrets.L4_KEY }}
          ssh-known-hosts: ${{ vars.L4_KNOWN_HOSTS }}
          evidence-dir: evidence
          command: |
            cmake -B build
            cmake --build build -j 2>&1 | tee build.log
          collect: build.log
      - uses: OWNER/REPO@SHA
        if: always()
        with:
          mode: stop
          runs-on-list: ${{ env.HOST }}
          ssh-key: ${{ secrets.L4_KEY }}
          ssh-known-hosts: ${{ vars.L4_KNOWN_HOSTS }}
          evidence-dir: evidence
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        if: always()
        with: { name: "build-log-${{ github.run_attempt }}", path: evidence }
  # Require this check. Without the label, build is skipped, and that would count as passed.
  result:
    needs: build
    if: always()
    runs-on: ubuntu-slim
    steps:
      - run: test "$RESULTS" = "success"
        env:
          RESULTS: ${{ join(needs.*.result, ' ') }}
