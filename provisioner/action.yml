name: provisioner
description: Get a GPU machine for a CI job, register it as a runner, and always tear it down.
branding:
  icon: cpu
  color: green

# Defaults live in Python, where an empty input is an unset one.
inputs:
  mode:
    description: start (the default), stop, serve, run, status, reap or doctor.
  runs-on-list:
    description: One entry for each kind of runner, as JSON or YAML, or the path of such a file.
  github-token:
    description: A token that may manage self-hosted runners. It never reaches a machine.
  GH_PERSONAL_ACCESS_TOKEN:
    description: Another name for github-token.
  github-app-id:
    description: The id of a GitHub App, in place of github-token. Its token is renewed as needed.
  github-app-key:
    description: The app's private key.
  workflow-token:
    description: Reads and cancels runs, and posts statuses. github-token is tried if it may not.
    default: ${{ github.token }}
  aws-role:
    description: The ARN of a role to assume with the job's OIDC token. It is renewed as needed.
  AWS_ACCESS_KEY:
    description: An access key id. With neither this nor aws-role, the usual AWS variables are used.
  AWS_SECRET_KEY:
    description: The secret of AWS_ACCESS_KEY.
  store:
    description: The bucket that init made, as s3://BUCKET. cache and monthly-budget need it, and share does on EC2.
  monthly-budget:
    description: US dollars for the calendar month, for all machines of the store, which remembers it. none removes it.
  aws-region:
    description: The region of entries that name none. Other modes take a list, or all, as reap does unasked.
  gpu:
    description: A model and perhaps a count, such as H100:2, or a list. Alone, it is a whole request.
  capacity-wait:
    description: How long to keep trying when every offer is sold out, such as 20m. 0 by default.
  max-cost:
    description: US dollars for one machine. Its life is shortened to fit.
  max-hourly-price:
    description: US dollars. Dearer offers, and those whose price is unknown, are not launched.
  label:
    description: For start, the label of entries with no runs-on. For stop, the labels to end.
  max-lifetime:
    description: How long after launch a machine powers off, even in a job. 6h30m by default.
  idle-timeout:
    description: How long a runner waits for a job. 1h by default, and 6h with ec2-instance-type.
  allow-forks:
    description: true to let a fork's job of any run take a cloud machine's runner.
  hold-on-failure:
    description: How long to keep a machine for a shell after its job fails, such as 30m.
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
  repositories:
    description: For serve and reap, the repositories of this organization to cover, or all.
  rescue:
    description: >-
      For reap, true to cancel and re-run a run whose job waits for a lost machine. That repeats
      the jobs that had succeeded, a deploy included.
  live:
    description: For doctor, true to also start and stop each entry's cheapest machine, at its cost.
  workflows:
    description: For serve, the workflows whose runs to serve, or all. Its own run if not set.
  mirror-result:
    description: For serve in its own run, false to succeed even if another job of the run fails.
  test-matrix:
    description: For start, a matrix whose rows each get a machine of the entry that runner names.
  evidence-dir:
    description: For start, stop, serve and run, a folder for a JSON record and the consoles.
  status-context:
    description: For status, the name of the commit status. The workflow's name if not set.
  status-result:
    description: For status, pending or a job's result.
  status-sha:
    description: For status, the commit. The head commit of the triggering run if not set.
  kubeconfig:
    description: The text of a kubeconfig, which is a secret. kubectl's own is used if not set.
  ssh-config:
    description: The text of an ssh_config, in place of the user's own.
  ssh-key:
    description: A private key for the Slurm login node or the host.
  ssh-gateway-key:
    description: A private key for the gateway, if it needs another.
  ssh-known-hosts:
    description: The pinned host keys of every hop, as known_hosts lines.
  command:
    description: For run, the bash to run on the host, the node or the pod.
  env:
    description: For run, KEY=value lines. Their values are hidden, so give stop the same.
  sync:
    description: For run, the paths or globs to send, one a line. The workspace if not set.
  collect:
    description: For run, the paths or globs to fetch into evidence-dir, one a line.

  # Those of machulav/ec2-github-runner, for one machine with no runs-on-list.
  ec2-instance-type:
    description: An instance type, or several to try in order.
  ec2-image-id:
    description: The image.
  subnet-id:
    description: A subnet, or several to try in order.
  security-group-id:
    description: Security groups, separated by commas.
  availability-zones-config:
    description: A JSON array of imageId, subnetId, securityGroupId and region, tried in order.
  iam-role-name:
    description: The name of an instance profile.
  aws-resource-tags:
    description: Tags for the instance and its volumes, as Key and Value pairs or an object.
  market-type:
    description: spot for spot only. On-demand if not set.
  ec2-volume-size:
    description: The size of the disk in GiB.
  ec2-volume-type:
    description: The type of the disk, such as gp3.
  ec2-device-name:
    description: The device of the disk. The image's root device if not set.
  block-device-mappings:
    description: EC2's JSON, in place of the three inputs above.
  metadata-options:
    description: EC2's JSON, laid over IMDSv2 with a hop limit of 2.
  packages:
    description: Packages to install first, as a JSON array.
  runner-home-dir:
    description: The folder of a runner that the image has.
  run-runner-as-user:
    description: The user who runs the jobs.
  run-runner-as-service:
    description: true to run the runner as a systemd service.
  use-jit:
    description: true for a runner that takes one job and has only its own label.
  runner-debug:
    description: true to print the machine's console while start waits.
  startup-timeout-minutes:
    description: How long a machine may take to come online before it is replaced.
  startup-quiet-period-seconds:
    description: Has no effect.
  startup-retry-interval-seconds:
    description: Has no effect.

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
  matrix:
    description: test-matrix as JSON, with each shard's own label as its runner.
    value: ${{ steps.provisioner.outputs.matrix }}
  interrupted:
    description: From stop, true if the provider took back a spot machine of the selection.
    value: ${{ steps.provisioner.outputs.interrupted }}

runs:
  using: composite
  steps:
    - id: provisioner
      # On a cancel the runner tests this condition again, and interrupts the step if it is false.
      # The caller's own always() does not reach in here. Stop and status must be left to finish.
      if: success() || contains(inputs.mode, 'stop') || contains(inputs.mode, 'status')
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
