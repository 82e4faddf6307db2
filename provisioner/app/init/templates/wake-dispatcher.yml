
  # A re-run does not wake the dispatcher, so this does, for any job that waits.
  wake-dispatcher:
    runs-on: ubuntu-slim
    timeout-minutes: 5
    permissions:
      actions: write # starts the dispatcher
    steps:
      - run: gh workflow run gpu-dispatcher.yml --ref "$GITHUB_REF"
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
