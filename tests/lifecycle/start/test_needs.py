"""Asking by need: several models, GPU memory, vCPUs, memory and several regions."""

import pytest

from tests.rig.steps import entry, google, leftovers, planned, tried

# moto takes about half a second to list the types.
pytestmark = [pytest.mark.usefixtures("default_image"), pytest.mark.slow]


def types_for(steps, **keys):
    result = steps.started(entry(aws_type=None, **keys), dry_run="true")
    return [offer.split()[0] for offer in planned(result)], result.warnings


@pytest.mark.parametrize("typed", [["L4", "A10G"], "nvidia l4,\n a10g: 1", "[L4: 1, A10G, l4]"])
@pytest.mark.moto
def test_any_listed_model_will_do_in_the_users_order(steps, typed):
    types, warnings = types_for(steps, gpu=typed, min_cpus=32)
    assert types == ["g6.8xlarge", "gr6.8xlarge", "g6.16xlarge", "g5.8xlarge", "g5.16xlarge"]
    assert warnings == ""


@pytest.mark.parametrize(
    ("keys", "first", "families"),
    [
        ({"min_gpu_memory": 16}, "g4dn.xlarge", {"g4dn", "g5", "g6", "gr6", "g6e", "p5", "g7e"}),
        ({"min_gpu_memory": "24 GB"}, "g5.xlarge", {"g5", "g6", "gr6", "g6e", "p5", "g7e"}),
        ({"min_gpu_memory": 45, "gpu": "any:8"}, "g6e.48xlarge", {"g6e", "p4de", "p5", "g7e"}),
        ({"min_gpu_memory": 80, "gpu": "A100:8"}, "p4de.24xlarge", {"p4de"}),
        ({"gpu": "L4", "min_memory": "128GiB"}, "gr6.4xlarge", {"g6", "gr6"}),
    ],
)
@pytest.mark.moto
def test_a_need_chooses_the_types(steps, keys, first, families):
    types, _ = types_for(steps, **keys)
    assert types[0] == first
    found = {name.partition(".")[0] for name in types}
    assert families <= found
    assert not (found - families) & {"g4dn", "g4ad", "g5", "g5g", "g6", "g6f", "p3", "p4d"}


@pytest.mark.moto
def test_a_model_that_is_lacking_or_a_size_that_brings_more_gpus_is_a_warning(steps):
    types, warnings = types_for(steps, gpu="A10, L4", min_cpus=96)
    assert types == ["g6.24xlarge"]
    assert "no machine type with the GPU A10. The other models are tried." in warnings
    assert "that has them and 96 vCPUs, g6.24xlarge, has 4, and all are paid for" in warnings


def test_the_gate_is_given_the_same_need(steps, sandbox):
    steps.started(entry(gpu=["L4:2", "A10G"], min_gpu_memory=20))
    assert "2 18841 l4 / 1 18841 a10g" in sandbox.ec2.running[0].script


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        (
            {"gpu": "L4", "min_cpus": 200},
            "has no machine type with 1 x L4 and 200 vCPUs. The nearest are: g6.48xlarge "
            "(8 x L4 of 22 GB, 192 vCPUs, 768 GB); g6.24xlarge",
        ),
        ({"gpu": "L4", "min_gpu_memory": 48}, "Lower 'min-gpu-memory'"),
        ({"min_gpu_memory": 500}, "1 x any NVIDIA GPU of 500 GB or more. The nearest are: p6"),
        ({"gpu": "H100:16"}, "The nearest are: p5.48xlarge (8 x H100"),
        (
            {"aws_type": "g5.xlarge", "min_memory": 32},
            "32 GB of memory, but g5.xlarge has 1 x A10G",
        ),
        ({"aws_type": "g4dn.xlarge", "min_gpu_memory": 24}, "g4dn.xlarge has 1 x T4 of 16 GB"),
        ({"gpu": "any"}, "or add 'min-gpu-memory'"),
        ({"gpu": ["L4", "H100:x"]}, "'gpu' is 'H100:x'"),
        ({"gpu": "L4", "min_memory": "lots"}, "Give a number of GB"),
        ({"gpu": "L4", "aws_region": "us-east-1, us-west-2"}, "'aws-ami' belongs to one region"),
        ({"gpu": "L4", "offer_order": "cheap"}, "Give listed or price"),
        ({"gpu": "L4", "max_cost": "0"}, "Give more than 0"),
    ],
)
@pytest.mark.moto
def test_what_cannot_be_met_is_refused_before_any_launch(steps, sandbox, keys, said):
    result = steps.start(entry(), entry(**{"aws_type": None} | keys))
    assert result.status == 2
    assert said in result.error
    assert tried(sandbox) == []


@pytest.mark.moto
def test_gpu_memory_alone_is_an_entry_only_with_a_label(steps, sandbox):
    rows = [{"os": "linux", "min-gpu-memory": 24}, {"runs-on": "big", "min-gpu-memory": 40}]
    assert "entry 1: has no 'gpu' and no 'runs-on'" in steps.started(*rows).warnings
    assert tried(sandbox) == [("g6e.xlarge", "spot")]
    assert steps.stop(*rows).status == 0
    assert leftovers(sandbox) == []


def test_a_rows_own_memory_stays_ignored_and_is_pointed_to_ours(steps, sandbox):
    assert "Did you mean 'min-memory'?" in steps.started(entry(memory=999)).warnings
    assert tried(sandbox) == [("g5.xlarge", "on-demand")]


@pytest.mark.moto
def test_a_fallback_by_memory_keeps_the_count_and_one_by_model_drops_the_memory(steps):
    fallback = [{"min-gpu-memory": 48}, {"gpu": "T4:8"}]
    types, _ = types_for(steps, gpu="H100:8", min_gpu_memory=80, fallback=fallback)
    assert (types[:2], types[-1]) == (["p5.48xlarge", "g6e.48xlarge"], "g4dn.metal")


@pytest.mark.moto
def test_an_entrys_regions_are_tried_in_order_and_all_cleaned(steps, sandbox):
    sandbox.ec2.add_image("ami-west", "us-west-2", name="own")
    sandbox.ec2.add_image("ami-east", name="own")
    sandbox.ec2.sell_out(region="us-east-1")
    listed = entry(aws_region=["eu-west-1", "us-east-1", "us-west-2"], aws_ami="self/own")
    steps.started(listed)
    assert [instance.region for instance in sandbox.ec2.running] == ["us-west-2"]
    assert steps.stop(listed).status == 0
    assert leftovers(sandbox) == []


@pytest.mark.parametrize(
    ("keys", "offered"),
    [
        ({"gpu": "T4, V100", "min_cpus": 8}, ["n1-standard-8", "n1-standard-8"]),
        ({"gpu": "V100", "min_memory": 60}, ["n1-standard-16"]),
        ({"min_gpu_memory": 40}, ["a2-highgpu-1g", "a2-ultragpu-1g", "g4-standard-48"]),
        ({"gpu": "L4", "min_memory": 64}, ["g2-standard-16", "g2-standard-32"]),
    ],
)
def test_compute_engine_meets_the_same_needs(steps, keys, offered):
    result = steps.started(google(gcp_type=None, gcp_zone="us-central1-a", **keys), dry_run="true")
    assert [offer.split()[0] for offer in planned(result)] == offered


def test_one_models_shortage_leaves_another_on_the_same_n1_type(steps, sandbox):
    sandbox.gce.fail_operations(
        "ZONE_RESOURCE_POOL_EXHAUSTED", when=lambda _, vm: "-t4" in str(vm["guestAccelerators"])
    )
    steps.started(google(gcp_type=None, gpu="T4, P4", gcp_zone="us-central1-a"))
    assert sandbox.gce.vms[0].body["guestAccelerators"][0]["acceleratorType"].endswith("-p4")


@pytest.mark.parametrize(
    ("gpu", "on_ec2", "on_google"),
    [
        ("NVIDIA H100 80GB HBM3:8", ["p5.48xlarge"], ["a3-highgpu-8g", "a3-megagpu-8g"]),
        ("NVIDIA A100-SXM4-80GB:8", ["p4de.24xlarge"], ["a2-ultragpu-8g"]),
        ("A100-40GB:8", ["p4d.24xlarge"], ["a2-highgpu-8g"]),
        ("RTX PRO 6000 Blackwell:8", ["g7e.48xlarge"], ["g4-standard-384"]),
    ],
)
@pytest.mark.moto
def test_a_cards_own_name_has_offers_on_both_clouds(steps, gpu, on_ec2, on_google):
    in_google = {"gcp-project": "acme-ci", "gcp-zone": "us-central1-a"}
    assert types_for(steps, gpu=gpu, fallback=in_google)[0] == on_ec2 + on_google
