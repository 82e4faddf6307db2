# Start, test and stop for each GPU. The jobs of a matrix share their outputs, so each lane works
# its label out instead of passing it on.
name: Lanes

on:
  push:
    branches: [main]

permissions: {}

jobs:
  start:
    strategy:
      fail-fast: false
      matrix: { gpu: [T4, A10G, L4] }
    runs-on: ubuntu-latest
    permissions: { actions: read, contents: read, id-token: write }
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: { persist-credentials: false, sparse-checkout: provisioner }
      - uses: aws-actions/configure-aws-credentials@8df5847569e6427dd6c4fb1cf565c83acfa8afa7 # v6.0.0
        with: { role-to-assume: "${{ vars.PROVISIONER_ROLE }}", aws-region: us-east-1 }
      - uses: ./provisioner
        with:
          mode: start
          gpu: ${{ matrix.gpu }}
          label: ${{ matrix.gpu }}-${{ github.run_id }}-${{ github.run_attempt }}
          github-token: ${{ secrets.RUNNER_PAT }}
  test:
    needs: start
    strategy:
      fail-fast: false
      matrix: { gpu: [T4, A10G, L4] }
    runs-on: ${{ matrix.gpu }}-${{ github.run_id }}-${{ github.run_attempt }}
    permissions: { contents: read }
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: { persist-credentials: false }
      - run: ./run-tests.sh
  stop:
    needs: [start, test]
    if: always()
    strategy:
      fail-fast: false
      matrix: { gpu: [T4, A10G, L4] }
    runs-on: ubuntu-latest
    permissions: { actions: read, contents: read, id-token: write }
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: { persist-credentials: false, sparse-checkout: provisioner }
      - uses: aws-actions/configure-aws-credentials@8df5847569e6427dd6c4fb1cf565c83acfa8afa7 # v6.0.0
        with: { role-to-assume: "${{ vars.PROVISIONER_ROLE }}", aws-region: us-east-1 }
      - uses: ./provisioner
        with:
          mode: stop
          label: ${{ matrix.gpu }}-${{ github.run_id }}-${{ github.run_attempt }}
          github-token: ${{ secrets.RUNNER_PAT }}
