"""What is asked of Slurm, for clusters that the test's own does not resemble."""

import re

import pytest

from provisioner.backends.remote.cluster import read_cluster
from provisioner.backends.remote.declaration import SLURM_KIND
from provisioner.backends.remote.slurm import _HOPELESS
from provisioner.backends.remote.slurm_offers import offers_in
from provisioner.errors import InputError, NoOffers
from provisioner.runtime.text.fields import Fields


def source_of(keys):
    [source] = SLURM_KIND.read_sources(Fields("Entry:", {"slurm-host": "login", **keys}), None)
    return source


def asked(gres, keys, *, config="DefMemPerNode=1024", partition="", node=""):
    """Each item of gres is a kind of node. The lines are in scontrol's form."""
    lines = [f"config {setting}" for setting in ("GresTypes=gpu,mps", *config.split())]
    lines.append("config SelectTypeParameters=CR_CORE_MEMORY")
    lines.append(f"partition PartitionName=p Default=YES MaxTime=2-00:00:00 State=UP {partition}")
    lines += [
        f"node Partition=p NodeName=n {node} CPUTot=64 Gres={each} "
        "RealMemory=512000 ThreadsPerCore=2"
        for each in gres
    ]
    offers = offers_in(read_cluster("\n".join(lines)), source_of(keys), "p", print)
    return [" ".join(filter(None, [offer.source.gres, *offer.source.share])) for offer in offers]


@pytest.mark.parametrize(
    ("gres", "need", "types"),
    [
        (["gpu:a100-40gb:4", "gpu:a100-80gb:4(S:0-1)"], {"gpu": "A100-80GB"}, ["a100-80gb:1"]),
        (["gpu:a100_40:4", "gpu:a100_80:4"], {"gpu": "A100-40GB"}, ["a100_40:1"]),
        (["gpu:a100:4", "gpu:a100_3g.20gb:8"], {"gpu": "A100-80GB"}, ["a100:1"]),
        (["gpu:h100:4", "gpu:h100_sxm:8"], {"gpu": "H100:8"}, ["h100_sxm:8"]),
        (["gpu:h100:4", "gpu:h100_sxm:8"], {"gpu": "H100:2"}, ["h100:2", "h100_sxm:2"]),
        (["gpu:h100_pcie:4", "gpu:h100:8"], {"gpu": "H100-SXM"}, ["h100:1"]),
        (["gpu:a100l:4", "gpu:rtx8000:8"], {"gpu": "A100"}, ["a100l:1"]),
        (
            ["gpu:a100l:4", "gpu:rtx8000:8"],
            {"gpu": "Quadro RTX 8000, A100"},
            ["rtx8000:1", "a100l:1"],
        ),
        (["gpu:4(S:0,1),mps:400"], {"gpu": "L4:2"}, ["2"]),
        (["gpu:ampere:4"], {"gpu": "A100"}, ["ampere:1"]),
        (["gpu:t4:4", "gpu:a40:4", "gpu:mi250:4"], {"min-gpu-memory": "24"}, ["a40:1"]),
    ],
)
def test_each_type_that_fits_is_an_offer(gres, need, types):
    assert [request.split()[0] for request in asked(gres, need)] == [f"gpu:{t}" for t in types]


@pytest.mark.parametrize(
    ("gres", "gpu", "said"),
    [
        (["gpu:a100l:4", "gpu:rtx8000:8"], "H100", "Its types are a100l:4, rtx8000:8."),
        (["gpu:a10g:4", "gpu:a100:4"], "A10", "a100:4, a10g:4"),
        (["gpu:l40:4"], "L4", "l40:4"),
        (["(null)"], "L4", "It has no GPUs."),
    ],
)
def test_a_partition_with_no_likely_type_is_refused_with_its_types(gres, gpu, said):
    with pytest.raises(NoOffers, match=said):
        asked(gres, {"gpu": gpu})


def test_a_cluster_that_schedules_no_gpus_gets_no_gres():
    assert asked(["(null)"], {"gpu": "L4"}, config="GresTypes=(null)") == [""]


@pytest.mark.parametrize(
    ("site", "keys", "share"),
    [
        ({}, {}, "--cpus-per-gpu=16 --mem=256000M"),
        ({"config": "DefMemPerNode=UNLIMITED"}, {}, "--cpus-per-gpu=16"),
        ({"config": "DefMemPerCPU=9000"}, {}, "--cpus-per-gpu=16"),
        ({"partition": "JobDefaults=DefCpuPerGPU=20,DefMemPerGPU=200000"}, {}, ""),
        (
            {"partition": "MaxCPUsPerNode=8 MaxMemPerNode=64000"},
            {},
            "--cpus-per-gpu=4 --mem=64000M",
        ),
        ({"node": "CPUEfctv=62 MemSpecLimit=12000"}, {}, "--cpus-per-gpu=14 --mem=250000M"),
        ({}, {"slurm-options": "-vc 2"}, "--mem=256000M"),
        ({}, {"slurm-options": "--mem-per-c=1G"}, "--cpus-per-gpu=16"),
        ({}, {"min-cpus": "2", "min-memory": "4"}, ""),
    ],
)
def test_the_job_gets_its_gpus_share_unless_the_site_gives_more_or_the_user_chose(
    site, keys, share
):
    assert asked(["gpu:a100:4"], {"gpu": "A100:2", **keys}, **site) == [
        f"gpu:a100:2 {share}".strip()
    ]


@pytest.mark.parametrize(
    "options",
    [
        "--ar=0-1",
        "-vW",
        "-sQa0-1",
        "--wa",
        "--cluster=other",
        "-c 2 : -c 4",
        "--exclusive a.sh",
        "-h",
    ],
)
def test_no_spelling_gets_an_option_of_ours_past_the_guard(options):
    with pytest.raises(InputError, match="'slurm-options'"):
        source_of({"slurm-options": options})


def test_other_options_pass_unless_a_key_says_the_same():
    given = "-v -AtWo --time-min=5 --wait-all-nodes=1 -C a100 --exclusive --mem 4G"
    assert source_of({"slurm-options": given, "min-cpus": "4"}).options == tuple(given.split())
    with pytest.raises(InputError, match="has --mem, and 'min-memory' is set too"):
        source_of({"slurm-options": given, "min-memory": "4"})


def test_only_a_pending_reason_that_cannot_pass_ends_the_wait():
    def is_hopeless(reason):
        return any(re.fullmatch(pattern, reason) for pattern, _ in _HOPELESS)

    waits = "Resources Priority None QOSGrpGRES QOSMaxJobsPerUserLimit InvalidAccount"
    ends = "QOSMaxCpuPerNode QOSMinGRES AccountNotAllowed MaxMemPerLimit ReservationDeleted"
    assert list(filter(is_hopeless, f"{waits} {ends}".split())) == ends.split()
