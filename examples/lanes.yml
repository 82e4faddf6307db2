# Start, test and stop for each GPU, with no lane waiting for another or failing with it.
# "needs" waits for a whole matrix, so the three jobs are in lane.yml, which the matrix calls.
# Copy both files to .github/workflows.
name: Lanes

on:
  push:
    branches: [main]

permissions: {}

jobs:
  lane:
    name: ${{ matrix.gpu }}
    strategy:
      fail-fast: false
      matrix: { gpu: [T4, A10G, L4] }
    permissions: { actions: read, contents: read, id-token: write }
    uses: ./.github/workflows/lane.yml
    with:
      gpu: ${{ matrix.gpu }}
    secrets:
      RUNNER_PAT: ${{ secrets.RUNNER_PAT }}
  # Require this check. A lane's own test is skipped if its start fails, and that counts as passed.
  result:
    needs: lane
    if: always()
    runs-on: ubuntu-slim
    steps:
      - run: test "$RESULTS" = "success"
        env:
          RESULTS: ${{ join(needs.*.result, ' ') }}
