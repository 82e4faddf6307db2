# Gives each GPU job of this run a pod, in a cluster that trusts GitHub's OIDC tokens.
name: Tests in the cluster

on:
  push:
    branches: [main]

permissions: {}

jobs:
  serve:
    runs-on: ubuntu-latest
    permissions: { actions: write, statuses: write, id-token: write }
    steps:
      - uses: OWNER/REPO@SHA
        with:
          mode: serve
          github-token: ${{ secrets.RUNNER_PAT }}
          runs-on-list: |
            runs-on: h100
            gpu: H100
            k8s-namespace: ci
            k8s-image: pytorch/pytorch:2.7.1-cuda12.8-cudnn9-devel
          # This holds no secret. kubectl asks GitHub for a new token whenever it runs.
          kubeconfig: |
            current-context: gpu
            contexts: [{ name: gpu, context: { cluster: gpu, user: github } }]
            clusters:
              - name: gpu
                cluster:
                  server: ${{ vars.CLUSTER_URL }}
                  certificate-authority-data: ${{ vars.CLUSTER_CA }}
            users:
              - name: github
                user:
                  exec:
                    apiVersion: client.authentication.k8s.io/v1
                    interactiveMode: Never
                    command: bash
                    args:
                      - -ec
                      - |
                        reply=$(curl -fsS -H @- "$ACTIONS_ID_TOKEN_REQUEST_URL&audience=gpu-cluster" \
                          <<<"Authorization: Bearer $ACTIONS_ID_TOKEN_REQUEST_TOKEN")
                        printf '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential",'
                        printf '"status": %s}' "${reply/\"value\"/\"token\"}"

  test:
    runs-on: h100-${{ github.run_id }}
    timeout-minutes: 60
    permissions: { contents: read }
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: { persist-credentials: false }
      - run: python -m pytest
