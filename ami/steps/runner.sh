#!/bin/bash
# User 1001, and the current runner with its libraries, where the boot script looks for it.
set -euo pipefail

groupadd -g 1001 runner
useradd -u 1001 -g 1001 -m -s /bin/bash -G docker,video,render runner

asset=$(curl -fsSL --retry 3 https://api.github.com/repos/actions/runner/releases/latest |
  jq -er '.assets[] | select(.name | test("^actions-runner-linux-x64-[0-9.]+tar.gz$"))
    | "\(.browser_download_url) \(.digest)"')
read -r url digest <<<"$asset"

mkdir /opt/actions-runner
cd /opt/actions-runner
curl -fsSL --retry 3 -o runner.tar.gz "$url"
sha256sum --check <<<"${digest#sha256:}  runner.tar.gz"
tar -xzf runner.tar.gz
rm runner.tar.gz
bin/installdependencies.sh
chown -R runner: .
runuser -u runner -- bin/Runner.Listener --version
apt-get clean
