"""provisioner offers."""

import json

import pytest
from click.testing import CliRunner

from provisioner.app.cli import main
from tests.rig.steps import entry

pytestmark = [pytest.mark.slow, pytest.mark.moto]


@pytest.fixture
def offers(sandbox, tmp_path, monkeypatch):
    sandbox.ec2.account.prices["p5.48xlarge"] = 55.04
    sandbox.ec2.account.regional_prices["eu-west-1", "p5.48xlarge"] = 71.55
    sandbox.ec2.market.spot_prices["p5.48xlarge", "us-west-2b"] = 19.5
    sandbox.ec2.account.quotas["L-417A185B"] = 8
    # It needs no repository and no token.
    monkeypatch.chdir(tmp_path)
    env = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "GITHUB_REPOSITORY": ""}
    return lambda *arguments: CliRunner(env=env).invoke(main, ["offers", *arguments])


def test_it_lists_every_region_cheapest_first_with_a_note_for_one_that_fails(offers, sandbox):
    result = offers("--gpu", "H100:2", "--region", "all")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    machine, short = "p5.48xlarge 8 x H100 192 2048 GB", "no: 8 of 192 vCPUs"
    assert lines[:6] == [
        "TYPE GPUS VCPUS MEMORY PLACE MARKET USD/HOUR QUOTA ALLOWS",
        f"{machine} us-west-2 spot 19.50 yes",
        f"{machine} us-east-1 on-demand 55.04 {short}",
        f"{machine} us-west-2 on-demand 55.04 {short}",
        f"{machine} eu-west-1 on-demand 71.55 {short}",
        f"{machine} us-east-1 spot unknown yes",
    ]
    assert lines[7].startswith("Note: sa-east-1: The types with 2 x H100 could not be read.")
    assert (result.exit_code, result.stderr) == (0, "")
    assert len(sandbox.ec2.calls("GetProducts")) == 1
    assert sandbox.ec2.calls("RunInstances") == sandbox.github.log == []


def test_json_covers_both_clouds(offers, sandbox):
    sandbox.gce.prices.spot_history["a3-highgpu-2g"] = [6.25]
    sandbox.gce.quotas = {"PREEMPTIBLE_NVIDIA_H100_GPUS": 2}
    google = ("--gcp-project", "acme-ci", "--gcp-zone", "europe-west4-a")
    found = json.loads(offers("--gpu", "H100:2", "--region", "us-west-2", *google, "--json").stdout)
    assert found["offers"][0] == {
        "type": "a3-highgpu-2g",
        "market": "spot",
        "region": "acme-ci",
        "zone": "europe-west4-a",
        "subnet": None,
        "vcpus": 52,
        "memory-gb": 468,
        "gpus": 2,
        "gpu-model": "H100 80GB",
        "gpu-memory-gb": 80,
        "usd-per-hour": 6.25,
        "quota-allows": True,
    }
    assert [offer["market"] for offer in found["offers"][1:]] == ["spot", "on-demand", "flex-start"]


def test_a_list_is_quoted_for_its_count(offers):
    result = offers("--runs-on-list", json.dumps(entry(aws_type="p5.48xlarge", count=2)))
    assert "no: 8 of 384 vCPUs" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ([], 2, "Give --gpu, --min-gpu-memory or --file"),
        (["--gpu", "L4", "--min-cpus", "many"], 2, "--min-cpus is 'many'"),
        (["--gpu", "L4", "--region", "east"], 2, "a region such as us-east-1"),
        (["--runs-on-list", "{gpu: L4}", "--min-cpus", "8"], 2, "Put it in the entries"),
        (["--gpu", "H10"], 1, "The nearest are: p5.4xlarge"),
    ],
)
def test_it_says_why_it_has_nothing(offers, arguments, status, said):
    result = offers(*arguments)
    assert result.exit_code == status
    assert said in result.output
