# Builds and tests a ROCm image on an MI300X node that cannot reach GitHub, through a gateway.
name: ROCm image

on:
  schedule:
    - cron: "13 3 * * *"
  workflow_dispatch:

permissions: {}

env:
  CLUSTER: |
    slurm-host: login
    slurm-partition: [compute-1, compute-0]
    slurm-queue-wait: 20m
    slurm-options: --cpus-per-task=32 --mem=256G
    gpu: MI300X
    max-lifetime: 4h
  SSH_CONFIG: |
    Host gateway
      HostName gateway.example.com
      User ci
    Host login
      HostName login.cluster.example.com
      User ci
      ProxyJump gateway

jobs:
  image:
    runs-on: ubuntu-latest
    timeout-minutes: 300
    permissions: { contents: read }
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: { persist-credentials: false }
      - name: Check access
        uses: OWNER/REPO@SHA
        with:
          mode: doctor
          runs-on-list: ${{ env.CLUSTER }}
          ssh-config: ${{ env.SSH_CONFIG }}
          ssh-key: ${{ secrets.CLUSTER_KEY }}
          ssh-gateway-key: ${{ secrets.GATEWAY_KEY }}
          ssh-known-hosts: ${{ vars.CLUSTER_KNOWN_HOSTS }}
      - name: Build and test
        uses: OWNER/REPO@SHA
        with:
          mode: run
          runs-on-list: ${{ env.CLUSTER }}
          ssh-config: ${{ env.SSH_CONFIG }}
          ssh-key: ${{ secrets.CLUSTER_KEY }}
          ssh-gateway-key: ${{ secrets.GATEWAY_KEY }}
          ssh-known-hosts: ${{ vars.CLUSTER_KNOWN_HOSTS }}
          command: ROCM_ARCH=gfx942 COMMIT=${{ github.sha }} ./ci/build-and-test-image.sh
          env: HF_TOKEN=${{ secrets.HF_TOKEN }}
          collect: results/**/*.xml
          evidence-dir: evidence
      - name: Clean up, in case that step was killed
        if: always()
        uses: OWNER/REPO@SHA
        with:
          mode: stop
          runs-on-list: ${{ env.CLUSTER }}
          ssh-config: ${{ env.SSH_CONFIG }}
          ssh-key: ${{ secrets.CLUSTER_KEY }}
          ssh-gateway-key: ${{ secrets.GATEWAY_KEY }}
          ssh-known-hosts: ${{ vars.CLUSTER_KNOWN_HOSTS }}
          env: HF_TOKEN=${{ secrets.HF_TOKEN }} # Stop removes this from the log that it fetches.
          evidence-dir: evidence
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        if: always()
        with: { name: "evidence-${{ github.run_attempt }}", path: evidence }
