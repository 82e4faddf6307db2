# Gives a machine to each job that asks for a label of .github/runners.yml.
__TRIGGERS__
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
          __SERVED__
          aws-role: ${{ vars.PROVISIONER_ROLE }}
          store: ${{ vars.PROVISIONER_STORE }}
          monthly-budget: ${{ vars.PROVISIONER_BUDGET }}
          __LOGIN__
