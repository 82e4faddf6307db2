AWSTemplateFormatVersion: "2010-09-09"
Description: A role that GitHub workflows assume by OIDC to run provisioner, its store, its backstop and its webhook.

Parameters:
  Subjects:
    Type: CommaDelimitedList
    AllowedPattern: "repo:[^*?/:]+/[^*?/:]+:.+"
    Description: >-
      The OIDC subjects that may assume the role, such as repo:acme/kernels:ref:refs/heads/main.
      A newer repository has ids in them, as in repo:acme@1/kernels@2:ref:refs/heads/main. A job
      with an environment has the subject repo:acme/kernels:environment:NAME.
  CreateProvider:
    Type: String
    AllowedValues: ["true", "false"]
    Default: "true"
    Description: false if the account already has GitHub's OIDC provider; it can have only one.
  RunnerRoleName:
    Type: String
    AllowedPattern: '[\w+=,.@/-]*'
    Default: ""
    Description: The role inside aws-instance-profile, if the entries use one.
  MaxSessionDuration:
    Type: Number
    MinValue: 3600
    MaxValue: 43200
    Default: 21600
    Description: >-
      The longest session that a login may ask for, in seconds. Its credentials never renew, so
      they must outlast start's whole wait. The default is the longest that a hosted job can run.
  Regions:
    Type: CommaDelimitedList
    AllowedPattern: '[a-z0-9-]*'
    Default: ""
    Description: >-
      The regions in which the role may launch, such as us-east-1,us-west-2. Any if empty.
  InstanceTypes:
    Type: CommaDelimitedList
    AllowedPattern: '[a-z0-9.*-]*'
    Default: ""
    Description: >-
      The types that the role may launch, such as g5.xlarge,g6.*. Any if empty.
  Subnets:
    Type: CommaDelimitedList
    AllowedPattern: '(subnet-[0-9a-z]+)?'
    Default: ""
    Description: >-
      The ids of the subnets in which the role may launch. Any if empty.
  OwnSnapshots:
    Type: String
    AllowedValues: ["true", "false"]
    Default: "false"
    Description: >-
      true lets block-device-mappings attach this account's snapshots. Any workflow that has the
      role can then read every one of them.
  Repository:
    Type: String
    AllowedPattern: '([\w.-]+/[\w.-]+)?'
    Default: ""
    Description: >-
      A repository as owner/name, without ids. The role may then launch and end only machines whose
      lease names it. Any if empty.
  Organization:
    Type: String
    AllowedPattern: '[\w.-]*'
    Default: ""
    Description: >-
      In place of Repository, an organization as GitHub spells it. The role may then launch and end
      only machines of its repositories, and the webhook is the organization's.
  ShellProfile:
    Type: String
    AllowedValues: ["true", "false"]
    Default: "false"
    Description: true makes an instance profile with which a machine can give a shell, and no more.
  WebhookRepository:
    Type: String
    AllowedPattern: '([\w.-]+/[\w.-]+)?'
    Default: ""
    Description: The repository in which the webhook starts the dispatcher, as owner/name.
  WebhookWorkflow:
    Type: String
    AllowedPattern: '([\w.-]+\.ya?ml)?'
    Default: ""
    Description: >-
      The file of the dispatcher that the webhook starts, such as gpu-dispatcher.yml. It needs
      WebhookRepository. There is no webhook if this is empty.
  WebhookBranch:
    Type: String
    Default: main
    Description: The branch on which the webhook starts the dispatcher.

Conditions:
  ShellIsOn:
    Fn::Equals: [{ Ref: ShellProfile }, "true"]
  OrganizationIsSet:
    Fn::Not: [{ Fn::Equals: [{ Ref: Organization }, ""] }]
  WebhookIsOn:
    Fn::Not: [{ Fn::Equals: [{ Ref: WebhookWorkflow }, ""] }]
  CreatesProvider:
    Fn::Equals: [{ Ref: CreateProvider }, "true"]
  PassesRole:
    Fn::Not: [{ Fn::Equals: [{ Ref: RunnerRoleName }, ""] }]
  AttachesOwnSnapshots:
    Fn::Equals: [{ Ref: OwnSnapshots }, "true"]
  LimitsRegions:
    Fn::Not: [{ Fn::Equals: [{ Fn::Join: ["", { Ref: Regions }] }, ""] }]
  LimitsInstanceTypes:
    Fn::Not: [{ Fn::Equals: [{ Fn::Join: ["", { Ref: InstanceTypes }] }, ""] }]
  LimitsSubnets:
    Fn::Not: [{ Fn::Equals: [{ Fn::Join: ["", { Ref: Subnets }] }, ""] }]
  LimitsRepository:
    Fn::Not: [{ Fn::Equals: [{ Ref: Repository }, ""] }]

Resources:
  Provider:
    Type: AWS::IAM::OIDCProvider
    Condition: CreatesProvider
    # Every role that trusts GitHub shares it, so it must outlive this stack.
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      Url: https://token.actions.githubusercontent.com
      ClientIdList: [sts.amazonaws.com]

  Role:
    Type: AWS::IAM::Role
    Properties:
      MaxSessionDuration: { Ref: MaxSessionDuration }
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRoleWithWebIdentity
            Principal:
              Federated:
                Fn::If:
                  - CreatesProvider
                  - Ref: Provider
                  - Fn::Sub: arn:${AWS::Partition}:iam::${AWS::AccountId}:oidc-provider/token.actions.githubusercontent.com
            Condition:
              StringEquals:
                token.actions.githubusercontent.com:aud: sts.amazonaws.com
              StringLike:
                token.actions.githubusercontent.com:sub: { Ref: Subjects }
      Policies:
        - PolicyName: provisioner
          # What it allows is the same as in policy.json, which a test checks.
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Read
                Effect: Allow
                Action:
                  - ec2:DescribeCapacityReservations
                  - ec2:DescribeImages
                  - ec2:DescribeInstanceTypeOfferings
                  - ec2:DescribeInstanceTypes
                  - ec2:DescribeInstances
                  - ec2:DescribeRegions
                  - ec2:DescribeRouteTables
                  - ec2:DescribeSpotPriceHistory
                  - ec2:DescribeSubnets
                  - freetier:GetAccountPlanState
                  - pricing:GetProducts
                Resource:
                  - "*"
              - Sid: ReadEc2Quotas
                Effect: Allow
                Action:
                  - servicequotas:GetServiceQuota
                Resource:
                  - Fn::Sub: arn:${AWS::Partition}:servicequotas:*:*:ec2/*
              - Sid: ReadPublicImageParameters
                Effect: Allow
                Action:
                  - ssm:GetParameters
                Resource:
                  - Fn::Sub: arn:${AWS::Partition}:ssm:*:*:parameter/aws/service/*
              - Sid: LaunchOnlyWithALease
                Effect: Allow
                Action:
                  - ec2:RunInstances
                Resource:
                  - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:instance/*
                  - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:volume/*
                Condition:
                  "Null":
                    aws:RequestTag/provisioner:schema: "false"
                    aws:RequestTag/provisioner:repository: "false"
                    aws:RequestTag/provisioner:run: "false"
                    aws:RequestTag/provisioner:label: "false"
                    aws:RequestTag/provisioner:runner: "false"
                    aws:RequestTag/provisioner:expires: "false"
              - Sid: LaunchFrom
                Effect: Allow
                Action:
                  - ec2:RunInstances
                Resource:
                  - Fn::Sub: arn:${AWS::Partition}:ec2:*::image/*
                  - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:capacity-reservation/*
                  - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:network-interface/*
                  - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:placement-group/*
                  - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:security-group/*
                  - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:subnet/*
              - Sid: LaunchFromSnapshots
                Effect: Allow
                Action:
                  - ec2:RunInstances
                Resource:
                  - Fn::Sub: arn:${AWS::Partition}:ec2:*::snapshot/*
                Condition:
                  StringEquals:
                    ec2:Owner:
                      - amazon
                      - Fn::If: [AttachesOwnSnapshots, { Ref: AWS::AccountId }, { Ref: AWS::NoValue }]
              - Sid: TagOnlyAtLaunch
                Effect: Allow
                Action:
                  - ec2:CreateTags
                Resource:
                  - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:instance/*
                  - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:volume/*
                Condition:
                  StringEquals:
                    ec2:CreateAction: "RunInstances"
              - Sid: EndOnlyLeasedMachines
                Effect: Allow
                Action:
                  - ec2:GetConsoleOutput
                  - ec2:TerminateInstances
                Resource:
                  - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:instance/*
                Condition:
                  "Null":
                    aws:ResourceTag/provisioner:schema: "false"
              - Sid: FirstSpotLaunch
                Effect: Allow
                Action:
                  - iam:CreateServiceLinkedRole
                Resource:
                  - Fn::Sub: arn:${AWS::Partition}:iam::*:role/aws-service-role/spot.amazonaws.com/*
                Condition:
                  StringEquals:
                    iam:AWSServiceName: "spot.amazonaws.com"
              - Fn::If:
                  - PassesRole
                  - Sid: PassTheRunnersRole
                    Effect: Allow
                    Action:
                      - iam:PassRole
                    Resource:
                      - Fn::Sub: arn:${AWS::Partition}:iam::*:role/${RunnerRoleName}
                    Condition:
                      StringEquals:
                        iam:PassedToService: "ec2.amazonaws.com"
                  - Ref: AWS::NoValue
              # The next three limit only launches, so that a machine which was started before a
              # limit was set can still be found and ended.
              - Fn::If:
                  - LimitsRegions
                  - Sid: LaunchOnlyInTheseRegions
                    Effect: Deny
                    Action:
                      - ec2:RunInstances
                    Resource:
                      - "*"
                    Condition:
                      StringNotEquals:
                        aws:RequestedRegion: { Ref: Regions }
                  - Ref: AWS::NoValue
              - Fn::If:
                  - LimitsInstanceTypes
                  - Sid: LaunchOnlyTheseTypes
                    Effect: Deny
                    Action:
                      - ec2:RunInstances
                    Resource:
                      - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:instance/*
                    Condition:
                      StringNotLike:
                        ec2:InstanceType: { Ref: InstanceTypes }
                  - Ref: AWS::NoValue
              - Fn::If:
                  - LimitsSubnets
                  - Sid: LaunchOnlyInTheseSubnets
                    Effect: Deny
                    Action:
                      - ec2:RunInstances
                    Resource:
                      - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:subnet/*
                    Condition:
                      StringNotEquals:
                        ec2:SubnetID: { Ref: Subnets }
                  - Ref: AWS::NoValue
              - Fn::If:
                  - LimitsRepository
                  - Sid: LaunchOnlyForThisRepository
                    Effect: Deny
                    Action:
                      - ec2:RunInstances
                    Resource:
                      - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:instance/*
                    Condition:
                      StringNotEqualsIgnoreCase:
                        aws:RequestTag/provisioner:repository: { Ref: Repository }
                  - Ref: AWS::NoValue
              - Fn::If:
                  - LimitsRepository
                  - Sid: EndOnlyThisRepositorysMachines
                    Effect: Deny
                    Action:
                      - ec2:GetConsoleOutput
                      - ec2:TerminateInstances
                    Resource:
                      - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:instance/*
                    Condition:
                      StringNotEqualsIgnoreCase:
                        aws:ResourceTag/provisioner:repository: { Ref: Repository }
                  - Ref: AWS::NoValue

  OrganizationLimits:
    Type: AWS::IAM::Policy
    Condition: OrganizationIsSet
    Properties:
      PolicyName: provisioner-organization
      Roles: [{ Ref: Role }, { Ref: BackstopRole }]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: LaunchOnlyForThisOrganization
            Effect: Deny
            Action:
              - ec2:RunInstances
            Resource:
              - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:instance/*
            Condition:
              StringNotLike:
                aws:RequestTag/provisioner:repository: { Fn::Sub: "${Organization}/*" }
          - Sid: EndOnlyThisOrganizationsMachines
            Effect: Deny
            Action:
              - ec2:GetConsoleOutput
              - ec2:TerminateInstances
            Resource:
              - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:instance/*
            Condition:
              StringNotLike:
                aws:ResourceTag/provisioner:repository: { Fn::Sub: "${Organization}/*" }

  # A job can use this role. AWS's own policy for the agent would let it read every parameter.
  ShellRole:
    Type: AWS::IAM::Role
    Condition: ShellIsOn
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal:
              Service: ec2.amazonaws.com
      Policies:
        - PolicyName: provisioner-shell
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: TakeSessions
                Effect: Allow
                Action:
                  - ssm:UpdateInstanceInformation
                  - ssmmessages:CreateControlChannel
                  - ssmmessages:CreateDataChannel
                  - ssmmessages:OpenControlChannel
                  - ssmmessages:OpenDataChannel
                Resource:
                  - "*"

  ShellInstanceProfile:
    Type: AWS::IAM::InstanceProfile
    Condition: ShellIsOn
    Properties:
      Roles: [{ Ref: ShellRole }]

  ShellRights:
    Type: AWS::IAM::Policy
    Condition: ShellIsOn
    Properties:
      PolicyName: provisioner-shell
      Roles: [{ Ref: Role }]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: PassTheShellsRole
            Effect: Allow
            Action:
              - iam:PassRole
            Resource:
              - Fn::GetAtt: [ShellRole, Arn]
            Condition:
              StringEquals:
                iam:PassedToService: "ec2.amazonaws.com"

  StoreBucket:
    Type: AWS::S3::Bucket
    # CloudFormation cannot delete a bucket that holds anything.
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: { SSEAlgorithm: AES256 }
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      OwnershipControls:
        Rules:
          - ObjectOwnership: BucketOwnerEnforced
      LifecycleConfiguration:
        Rules:
          - Id: Boot scripts and mailboxes
            Status: Enabled
            Prefix: machines/
            ExpirationInDays: 2
          # A set is written for a fortnight and read for another.
          - Id: Caches
            Status: Enabled
            Prefix: cache/
            ExpirationInDays: 30
          - Id: Records of machines
            Status: Enabled
            Prefix: spend/
            ExpirationInDays: 400
          - Id: Notes of queued jobs
            Status: Enabled
            Prefix: notes/
            ExpirationInDays: 2

  StoreOnlyOverTls:
    Type: AWS::S3::BucketPolicy
    Properties:
      Bucket: { Ref: StoreBucket }
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource:
              - Fn::Sub: arn:${AWS::Partition}:s3:::${StoreBucket}
              - Fn::Sub: arn:${AWS::Partition}:s3:::${StoreBucket}/*
            Condition:
              Bool:
                aws:SecureTransport: "false"

  StoreRights:
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: provisioner-store
      Roles: [{ Ref: Role }]
      # What it allows is the same as in store-policy.json, which a test checks.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: ReadAndWriteObjects
            Effect: Allow
            Action:
              - s3:GetObject
              - s3:PutObject
            Resource:
              - Fn::Sub: arn:${AWS::Partition}:s3:::${StoreBucket}/*
          - Sid: RemoveLocksAndNotes
            Effect: Allow
            Action:
              - s3:DeleteObject
            Resource:
              - Fn::Sub: arn:${AWS::Partition}:s3:::${StoreBucket}/*/locks/*
              - Fn::Sub: arn:${AWS::Partition}:s3:::${StoreBucket}/notes/*
          - Sid: ReadTheBucket
            Effect: Allow
            Action:
              - s3:GetBucketLocation
              - s3:GetBucketPublicAccessBlock
              - s3:GetBucketTagging
              - s3:GetLifecycleConfiguration
              # Without this, S3 answers for a missing object as for a forbidden one.
              - s3:ListBucket
            Resource:
              - Fn::Sub: arn:${AWS::Partition}:s3:::${StoreBucket}
          # Doctor reads here whom the role trusts. A role that has no stack needs no such right.
          - Sid: ReadThisStack
            Effect: Allow
            Action:
              - cloudformation:DescribeStacks
            Resource:
              - Ref: AWS::StackId

  # This ends a machine that has outlived its deadline, as after its kernel has hung.
  BackstopFunction:
    Type: AWS::Lambda::Function
    Properties:
      Description: Ends the machines whose provisioner lease has expired.
      Runtime: python3.13
      Handler: index.handler
      MemorySize: 512
      Timeout: 240
      Role: { Fn::GetAtt: [BackstopRole, Arn] }
      LoggingConfig:
        LogGroup: { Ref: BackstopLog }
      Environment:
        Variables:
          ORGANIZATION: { Ref: Organization }
          REPOSITORY: { Ref: Repository }
      Code:
        # scripts/write_template.py copies this from provisioner/backends/ec2/backstop.py.
        ZipFile: |
          """Ends each leased EC2 machine that has outlived its deadline. AWS runs this on a schedule.

          It runs alone in Lambda, so it imports nothing of provisioner's.
          """

          import os
          import time
          from concurrent.futures import ThreadPoolExecutor
          from datetime import datetime
          from typing import Any

          import boto3
          from botocore.config import Config
          from botocore.exceptions import BotoCoreError, ClientError

          PREFIX = "provisioner:"
          # These tags mean the same in every schema of the lease.
          FIELDS = ("schema", "repository", "run", "label", "runner", "expires")
          GRACE_S = 120  # A sound machine powers itself off first, and says why.
          CONFIG = Config(connect_timeout=5, read_timeout=20, retries={"total_max_attempts": 4})


          def handler(event: object, context: object) -> None:
              """Raises if a machine may be left, so that the function's metric of errors shows it."""
              regions = boto3.client("ec2", config=CONFIG).describe_regions()["Regions"]
              clients = [boto3.client("ec2", region["RegionName"], config=CONFIG) for region in regions]
              with ThreadPoolExecutor(len(clients)) as pool:
                  problems = [problem for found in pool.map(sweep, clients) for problem in found]
              if problems:
                  raise RuntimeError("; ".join(problems))


          def sweep(ec2: Any) -> list[str]:
              """Returns what went wrong in one region."""
              region, problems = ec2.meta.region_name, []
              filters = [
                  {"Name": "tag-key", "Values": [f"{PREFIX}expires"]},
                  {"Name": "instance-state-name", "Values": ["pending", "running", "stopping", "stopped"]},
              ]
              try:
                  pages = ec2.get_paginator("describe_instances").paginate(Filters=filters)
                  expired = [
                      i["InstanceId"] for i in pages.search("Reservations[].Instances[]") if has_expired(i)
                  ]
              except (BotoCoreError, ClientError) as error:
                  # An organization's policy may close a region, and nothing can then be launched there.
                  return [] if "UnauthorizedOperation" in str(error) else [f"{region}: {error}"]
              # Each has a call of its own, since one that is protected would fail the call for all.
              for name in expired:
                  try:
                      ec2.terminate_instances(InstanceIds=[name])
                      print(f"Ended {name} in {region}, whose lease had expired.")
                  except (BotoCoreError, ClientError) as error:
                      problems.append(f"{name} in {region}: {error}")
              return problems


          def has_expired(instance: dict[str, Any]) -> bool:
              tags = {tag["Key"]: tag.get("Value", "") for tag in instance.get("Tags", [])}
              try:
                  lease = {name: tags[PREFIX + name] for name in FIELDS}
                  expires = datetime.strptime(lease["expires"], "%Y-%m-%dT%H:%M:%S%z")
              except (KeyError, ValueError):
                  return False
              name, given = lease["repository"].lower(), os.environ
              is_ours = given["REPOSITORY"].lower() in ("", name)
              is_ours &= given["ORGANIZATION"].lower() in ("", name.partition("/")[0])
              return is_ours and time.time() > expires.timestamp() + GRACE_S

  BackstopLog:
    Type: AWS::Logs::LogGroup
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      RetentionInDays: 30

  BackstopRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal:
              Service: lambda.amazonaws.com
      Policies:
        - PolicyName: provisioner-backstop
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Read
                Effect: Allow
                Action:
                  - ec2:DescribeInstances
                  - ec2:DescribeRegions
                Resource:
                  - "*"
              - Sid: EndOnlyLeasedMachines
                Effect: Allow
                Action:
                  - ec2:TerminateInstances
                Resource:
                  - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:instance/*
                Condition:
                  "Null":
                    aws:ResourceTag/provisioner:schema: "false"
                    aws:ResourceTag/provisioner:expires: "false"
              - Fn::If:
                  - LimitsRepository
                  - Sid: EndOnlyThisRepositorysMachines
                    Effect: Deny
                    Action:
                      - ec2:TerminateInstances
                    Resource:
                      - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:instance/*
                    Condition:
                      StringNotEqualsIgnoreCase:
                        aws:ResourceTag/provisioner:repository: { Ref: Repository }
                  - Ref: AWS::NoValue
              - Sid: WriteItsLog
                Effect: Allow
                Action:
                  - logs:CreateLogStream
                  - logs:PutLogEvents
                Resource:
                  - Fn::GetAtt: [BackstopLog, Arn]

  BackstopSchedule:
    Type: AWS::Events::Rule
    Properties:
      ScheduleExpression: rate(5 minutes)
      Targets:
        - Id: backstop
          Arn: { Fn::GetAtt: [BackstopFunction, Arn] }

  BackstopPermission:
    Type: AWS::Lambda::Permission
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: { Ref: BackstopFunction }
      Principal: events.amazonaws.com
      SourceArn: { Fn::GetAtt: [BackstopSchedule, Arn] }

  # This takes GitHub's word that a job is queued, and starts the dispatcher.
  WebhookFunction:
    Type: AWS::Lambda::Function
    Condition: WebhookIsOn
    Properties:
      Description: Wakes provisioner's dispatcher when a job is queued.
      Runtime: python3.13
      Handler: index.handler
      MemorySize: 1024
      Timeout: 30
      Role: { Fn::GetAtt: [WebhookRole, Arn] }
      LoggingConfig:
        LogGroup: { Ref: WebhookLog }
      Environment:
        Variables:
          API: https://api.github.com
          BRANCH: { Ref: WebhookBranch }
          BUCKET: { Ref: StoreBucket }
          ORGANIZATION: { Ref: Organization }
          REPOSITORY: { Ref: WebhookRepository }
          SECRET: { Ref: WebhookSecret }
          TOKEN: { Ref: WebhookToken }
          WORKFLOW: { Ref: WebhookWorkflow }
      Code:
        # scripts/write_template.py copies this from provisioner/backends/ec2/webhook.py.
        ZipFile: |
          """Takes GitHub's word that a job is queued, leaves a note in the store, and wakes the dispatcher.

          It runs alone in Lambda, so it imports nothing of provisioner's. It launches nothing.
          """

          import base64
          import functools
          import hmac
          import json
          import os
          import re
          import time
          import urllib.error
          import urllib.request
          from collections.abc import Callable
          from typing import Any

          import boto3
          from botocore.exceptions import ClientError

          STATE, NOTES = "dispatcher.json", "notes"
          LONGEST_BODY = 400_000  # A job with a thousand steps has half of this.
          STARTS_WITHIN_S = 120  # No other dispatcher is started while one has this long to begin.
          HEARD_EVERY_S, SECRETS_LAST_S = 300, 300
          CONFLICTS = ("PreconditionFailed", "ConditionalRequestConflict")
          SERVED_RUNNER = re.compile(r"provisioner-[0-9]+-[0-9]+-5e7")

          State = dict[str, Any]


          def handler(request: dict[str, Any], context: object) -> dict[str, object]:
              status, said = answer(request)
              print(status, said)
              return {"statusCode": status, "body": said}


          def answer(request: dict[str, Any]) -> tuple[int, str]:
              headers, text = request.get("headers") or {}, request.get("body") or ""
              if len(text) > LONGEST_BODY:
                  return 413, "The body is too long."
              body = base64.b64decode(text) if request.get("isBase64Encoded") else text.encode()
              if not is_signed(body, headers.get("x-hub-signature-256", "")):
                  return 401, "The signature is wrong."
              try:
                  event = json.loads(body)
                  job = event["workflow_job"] if headers.get("x-github-event") == "workflow_job" else {}
                  note = job and note_for(event["action"], event["repository"]["full_name"], job)
              except (ValueError, KeyError, TypeError, AttributeError):
                  return 400, "The body is not GitHub's JSON. Set the hook's content type to JSON."
              state = change_state(with_the_time_heard)
              if not (note and is_ours(job["labels"], state.get("labels"))):
                  return 200, "This is not for the dispatcher."
              # The note comes first. A dispatcher that is leaving gives up its marker, and then looks again.
              client("s3").put_object(Bucket=os.environ["BUCKET"], Key=note, Body=b'{"schema": 1}')
              return wake()


          def is_signed(body: bytes, given: str) -> bool:
              if not re.fullmatch("sha256=[0-9a-f]{64}", given):
                  return False
              digest = hmac.new(secret("SECRET").encode(), body, "sha256").hexdigest()
              return hmac.compare_digest(given, f"sha256={digest}")


          def note_for(action: str, repository: str, job: dict[str, Any]) -> str | None:
              """A job's end matters too, since a dispatcher does not stay for it."""
              is_over = action == "completed" and SERVED_RUNNER.match(job.get("runner_name") or "")
              if action != "queued" and not is_over:
                  return None
              # A repository's own hook is for that one alone, whatever it is called by now.
              name = (repository if os.environ["ORGANIZATION"] else os.environ["REPOSITORY"]).lower()
              return f"{NOTES}/{name}/{int(job['run_id'])}/{int(job['id'])}-{action}"


          def is_ours(labels: list[str], served: list[str] | None) -> bool:
              """Until a dispatcher has said which labels it serves, any but GitHub's own may be."""
              asked = [label.lower() for label in labels]
              if served is None:
                  return not all(label.startswith(("ubuntu-", "windows-", "macos-")) for label in asked)
              beginnings = tuple(label[:-1] for label in served if label.endswith("*"))
              return any(label in served or label.startswith(beginnings) for label in asked)


          def with_the_time_heard(state: State) -> State | None:
              """A dispatcher leaves early only if deliveries are known to arrive."""
              own = {"schema": 1, "workflow": f"{os.environ['REPOSITORY'].lower()}/{os.environ['WORKFLOW']}"}
              own["organization"] = os.environ["ORGANIZATION"]
              if state | own == state and time.time() < state.get("heard-at", 0) + HEARD_EVERY_S:
                  return None
              return state | own | {"heard-at": time.time()}


          def wake() -> tuple[int, str]:
              """Of any number of deliveries, only the one that sets the marker starts a dispatcher."""
              mine = time.time() + STARTS_WITHIN_S
              name = os.urandom(8).hex()

              def with_the_marker(state: State) -> State | None:
                  is_held = time.time() < state.get("awake-until", 0)
                  return None if is_held else state | {"awake-until": mine, "woken-by": name, "error": ""}

              if change_state(with_the_marker).get("woken-by") != name:
                  return 202, "The dispatcher is awake."
              if error := dispatch():
                  change_state(lambda state: state | {"awake-until": 0, "error": error})
                  return 502, f"The dispatcher could not be started: {error}."
              return 202, "The dispatcher is started."


          def dispatch() -> str:
              """Returns what went wrong, if anything did."""
              given = os.environ
              path = f"/repos/{given['REPOSITORY']}/actions/workflows/{given['WORKFLOW']}/dispatches"
              try:
                  headers = {"Authorization": f"Bearer {secret('TOKEN')}", "Content-Type": "application/json"}
              except ClientError:
                  return "its token cannot be read"
              asked = json.dumps({"ref": given["BRANCH"]}).encode()
              for pause_s in (0, 1, 2):
                  time.sleep(pause_s)
                  try:
                      urllib.request.urlopen(
                          urllib.request.Request(given["API"] + path, asked, headers), timeout=5
                      ).close()
                  except urllib.error.HTTPError as failure:
                      error = f"GitHub answered {failure.code}"
                  except (OSError, ValueError):  # The text of the second could hold the token.
                      error = "GitHub gave no answer"
                  else:
                      return ""
              return error


          def change_state(change: Callable[[State], State | None]) -> State:
              """Returns the state as it then is. The change returns None to leave it."""
              s3, where = client("s3"), {"Bucket": os.environ["BUCKET"], "Key": STATE}
              for _ in range(20):
                  state, condition = {}, {"IfNoneMatch": "*"}
                  try:
                      found = s3.get_object(**where)
                      condition = {"IfMatch": found["ETag"]}
                      state = dict(json.load(found["Body"]))
                  except (s3.exceptions.NoSuchKey, ValueError, TypeError):
                      pass  # One that is damaged is begun anew.
                  if (changed := change(state)) is None:
                      return state
                  try:
                      s3.put_object(**where, **condition, Body=json.dumps(changed).encode())
                  except ClientError as error:
                      if error.response["Error"]["Code"] not in CONFLICTS:
                          raise
                  else:
                      return changed
              raise RuntimeError(f"Others keep changing {STATE}.")


          def secret(variable: str) -> str:
              return secret_of(os.environ[variable], int(time.time() // SECRETS_LAST_S))


          @functools.lru_cache(maxsize=4)
          def secret_of(arn: str, period: int) -> str:
              return str(client("secretsmanager").get_secret_value(SecretId=arn)["SecretString"]).strip()


          @functools.cache
          def client(service: Any) -> Any:
              return boto3.client(service)

  WebhookSecret:
    Type: AWS::SecretsManager::Secret
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Condition: WebhookIsOn
    Properties:
      Description: GitHub signs each delivery to provisioner's webhook with this.
      GenerateSecretString:
        PasswordLength: 48
        ExcludePunctuation: true

  # Init puts the value in, since a parameter of the stack could be read by others.
  WebhookToken:
    Type: AWS::SecretsManager::Secret
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Condition: WebhookIsOn
    Properties:
      Description: A GitHub token with Actions (write) on the dispatcher's repository alone.

  WebhookLog:
    Type: AWS::Logs::LogGroup
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Condition: WebhookIsOn
    Properties:
      RetentionInDays: 30

  WebhookRole:
    Type: AWS::IAM::Role
    Condition: WebhookIsOn
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal:
              Service: lambda.amazonaws.com
      Policies:
        - PolicyName: provisioner-webhook
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: KeepTheMarker
                Effect: Allow
                Action:
                  - s3:GetObject
                  - s3:PutObject
                Resource:
                  - Fn::Sub: arn:${AWS::Partition}:s3:::${StoreBucket}/dispatcher.json
              - Sid: LeaveNotes
                Effect: Allow
                Action:
                  - s3:PutObject
                Resource:
                  - Fn::Sub: arn:${AWS::Partition}:s3:::${StoreBucket}/notes/*
              # Without this, S3 answers for a missing object as for a forbidden one.
              - Sid: SeeThatTheMarkerIsMissing
                Effect: Allow
                Action:
                  - s3:ListBucket
                Resource:
                  - Fn::Sub: arn:${AWS::Partition}:s3:::${StoreBucket}
              - Sid: ReadItsSecrets
                Effect: Allow
                Action:
                  - secretsmanager:GetSecretValue
                Resource:
                  - Ref: WebhookSecret
                  - Ref: WebhookToken
              - Sid: WriteItsLog
                Effect: Allow
                Action:
                  - logs:CreateLogStream
                  - logs:PutLogEvents
                Resource:
                  - Fn::GetAtt: [WebhookLog, Arn]

  # GitHub cannot sign for AWS, so anyone may call this. The function checks GitHub's signature.
  WebhookAddress:
    Type: AWS::Lambda::Url
    Condition: WebhookIsOn
    Properties:
      AuthType: NONE
      TargetFunctionArn: { Fn::GetAtt: [WebhookFunction, Arn] }

  WebhookOpenAddress:
    Type: AWS::Lambda::Permission
    Condition: WebhookIsOn
    Properties:
      Action: lambda:InvokeFunctionUrl
      FunctionName: { Ref: WebhookFunction }
      FunctionUrlAuthType: NONE
      Principal: "*"

  WebhookOpenFunction:
    Type: AWS::Lambda::Permission
    Condition: WebhookIsOn
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: { Ref: WebhookFunction }
      InvokedViaFunctionUrl: true
      Principal: "*"

Outputs:
  RoleArn:
    Description: For role-to-assume in aws-actions/configure-aws-credentials.
    Value: { Fn::GetAtt: [Role, Arn] }
  Store:
    Description: For provisioner's input of that name.
    Value: { Fn::Sub: "s3://${StoreBucket}" }
  Backstop:
    Description: The function that ends expired machines.
    Value: { Ref: BackstopFunction }
  ShellProfileName:
    Condition: ShellIsOn
    Description: For aws-instance-profile, in an entry whose machines are to give a shell.
    Value: { Ref: ShellInstanceProfile }
  WebhookUrl:
    Condition: WebhookIsOn
    Description: Where GitHub sends its workflow_job events.
    Value: { Fn::GetAtt: [WebhookAddress, FunctionUrl] }
  WebhookSecretArn:
    Condition: WebhookIsOn
    Description: The secret with which GitHub signs them.
    Value: { Ref: WebhookSecret }
  WebhookTokenArn:
    Condition: WebhookIsOn
    Description: Where the token that starts the dispatcher is kept.
    Value: { Ref: WebhookToken }
