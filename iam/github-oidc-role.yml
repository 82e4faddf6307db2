AWSTemplateFormatVersion: "2010-09-09"
Description: A role that GitHub workflows assume by OIDC to run provisioner.

Parameters:
  Subjects:
    Type: CommaDelimitedList
    AllowedPattern: "repo:[^*?/:]+/[^*?/:]+:.+"
    Description: >-
      The OIDC subjects that may assume the role, such as repo:acme/kernels:ref:refs/heads/main.
      A repository with immutable subjects has ids in them, as in repo:acme@1/kernels@2:pull_request.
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

Conditions:
  CreatesProvider:
    Fn::Equals: [{ Ref: CreateProvider }, "true"]
  PassesRole:
    Fn::Not: [{ Fn::Equals: [{ Ref: RunnerRoleName }, ""] }]

Resources:
  Provider:
    Type: AWS::IAM::OIDCProvider
    Condition: CreatesProvider
    Properties:
      Url: https://token.actions.githubusercontent.com
      ClientIdList: [sts.amazonaws.com]

  Role:
    Type: AWS::IAM::Role
    Properties:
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
          # The same as policy.json, which a test checks.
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
                  - ec2:DescribeSpotPriceHistory
                  - ec2:DescribeSubnets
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
              - Sid: LaunchFrom
                Effect: Allow
                Action:
                  - ec2:RunInstances
                Resource:
                  - Fn::Sub: arn:${AWS::Partition}:ec2:*::image/*
                  - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:capacity-reservation/*
                  - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:network-interface/*
                  - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:security-group/*
                  - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:subnet/*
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

Outputs:
  RoleArn:
    Description: For role-to-assume in aws-actions/configure-aws-credentials.
    Value: { Fn::GetAtt: [Role, Arn] }
