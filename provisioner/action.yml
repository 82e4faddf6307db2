name: provisioner
description: Get a GPU machine for a CI job, register it as a runner, and always tear it down.
branding:
  icon: cpu
  color: green

# Defaults live in Python, where an empty input is an unset one.
inputs:
  mode:
    description: start (the default), stop, reap or doctor.
  runs-on-list:
    description: One entry for each kind of runner, as JSON or YAML. Other modes take the same list.
  github-token:
    description: A token that may manage self-hosted runners. It never reaches a machine.
  GH_PERSONAL_ACCESS_TOKEN:
    description: Another name for github-token.
  workflow-token:
    description: Reads runs and their jobs. github-token is tried if this one may not.
    default: ${{ github.token }}
  AWS_ACCESS_KEY:
    description: An access key id. Without it, the usual AWS variables are used, as after OIDC.
  AWS_SECRET_KEY:
    description: The secret of AWS_ACCESS_KEY.
  aws-region:
    description: The region of entries that name none. Other modes than start take a list, or all.
  label:
    description: For start, the label of entries with no runs-on. For stop, the labels to end.
  max-lifetime:
    description: How long after launch a machine powers off, even in a job. 6h by default.
  pre-runner-script:
    description: Bash that root runs on the machine before the runner starts.
  organization:
    description: Register the runners with this organization instead of the repository.
  runner-group-id:
    description: The runner group to register in. 1, the default group, if not set.
  ec2-instance-id:
    description: For stop, the instances to end, separated by commas.
  dry-run:
    description: true to change nothing. Start prints its offers; stop and reap, what they would end.
  all-repositories:
    description: For reap, true to judge the machines of every repository in the AWS account.

outputs:
  label:
    description: The first label of the first entry, for runs-on and for stop.
    value: ${{ steps.provisioner.outputs.label }}
  ec2-instance-id:
    description: The ids of the instances, separated by commas.
    value: ${{ steps.provisioner.outputs.ec2-instance-id }}
  region:
    description: The regions of the instances, separated by commas.
    value: ${{ steps.provisioner.outputs.region }}
  runners:
    description: A JSON array with one object for each machine.
    value: ${{ steps.provisioner.outputs.runners }}

runs:
  using: composite
  steps:
    - id: provisioner
      shell: bash
      env:
        PROVISIONER_INPUTS: ${{ toJSON(inputs) }}
      # This file is both at the root and in the package. exec lets a cancel signal reach Python.
      run: |
        package=$GITHUB_ACTION_PATH
        [[ -f $package/bootstrap.py ]] || package=$package/provisioner
        for python in python3 python3.{14..10}; do
          if "$python" -I -S -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
            exec "$python" -I -S "$package/bootstrap.py" action
          fi
        done
        echo '::error::provisioner needs Python 3.10 or newer. Run actions/setup-python first.'
        exit 1
