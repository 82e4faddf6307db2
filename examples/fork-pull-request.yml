# Tests a pull request, a fork's too, on a GPU once a maintainer has approved that very commit.
#
# First make two environments under Settings > Environments:
#   gpu-approval  Give it required reviewers. Until it has some, every run fails.
#   gpu           Give it no reviewers, since stop must not wait. Add its subject to the AWS role:
#                 repo:YOU/YOURS:environment:gpu
# In a public repository, the Actions event policy must also allow pull_request_target. GitHub starts
# no run otherwise.
name: GPU tests of a pull request

on: # zizmor: ignore[dangerous-triggers] only the GPU job, which has no secret, runs the fork's code
  pull_request_target:

permissions: {}

# A new push replaces the run, and needs a new approval.
concurrency:
  group: gpu-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  approve:
    environment: gpu-approval
    runs-on: ubuntu-slim
    permissions: { actions: read }
    steps:
      # GitHub makes a missing environment by itself, with no reviewers, and lets the job through.
      - run: |
          approvers=$(gh api "repos/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID/approvals" --jq \
            '.[] | select(.state == "approved" and any(.environments[]; .name == "gpu-approval")) | .user.login')
          if [[ -z $approvers ]]; then
            echo "::error::Nobody approved this run. Give the environment gpu-approval required reviewers."
            exit 1
          fi
          echo "Approved by $approvers"
        env:
          GH_TOKEN: ${{ github.token }}
  start:
    needs: approve
    environment: gpu
    runs-on: ubuntu-latest
    permissions: { actions: read, contents: read, id-token: write }
    outputs:
      label: ${{ steps.gpu.outputs.label }}
    steps:
      - uses: OWNER/REPO@SHA
        id: gpu
        with:
          mode: start
          gpu: L4
          max-lifetime: 1h
          aws-role: ${{ vars.PROVISIONER_ROLE }}
          github-token: ${{ secrets.RUNNER_PAT }}
  test:
    needs: start
    runs-on: ${{ needs.start.outputs.label }}
    permissions: { contents: read }
    timeout-minutes: 45
    steps:
      # The commit is named by its hash, because the branch may have moved since the approval.
      # From version 7 of this action, it also needs "allow-unsafe-pr-checkout: true".
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: { persist-credentials: false, ref: "${{ github.event.pull_request.head.sha }}" }
      - run: ./run-tests.sh
  stop:
    needs: [start, test]
    if: always() && needs.start.result != 'skipped'
    environment: gpu
    runs-on: ubuntu-latest
    permissions: { actions: read, contents: read, id-token: write }
    steps:
      - uses: OWNER/REPO@SHA
        with:
          mode: stop
          label: ${{ needs.start.outputs.label }}
          aws-role: ${{ vars.PROVISIONER_ROLE }}
          github-token: ${{ secrets.RUNNER_PAT }}
  # Require this check. If start fails, test is skipped, and GitHub counts a skipped check as passed.
  result:
    needs: [start, test, stop]
    if: always()
    runs-on: ubuntu-slim
    steps:
      - run: test "$RESULTS" = "success success success"
        env:
          RESULTS: ${{ join(needs.*.result, ' ') }}
