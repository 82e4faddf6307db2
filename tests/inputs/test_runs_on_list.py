"""Text into requests, or into an error that says what to change."""

import json
import subprocess
from contextlib import suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from provisioner.backends.ec2.declaration import default_region
from provisioner.backends.ec2.source import Disk
from provisioner.boot.render import quote
from provisioner.errors import InputError
from provisioner.inputs import keys
from provisioner.inputs.account import read_default_places, read_settings
from provisioner.inputs.bad_settings import BadSettings
from provisioner.inputs.order import read_order
from provisioner.inputs.selectors import read_selection
from provisioner.model import Limits, Market
from provisioner.model.lease import Run, read_lease
from provisioner.runtime.text.fields import Fields
from provisioner.runtime.text.parse import read_tree
from tests.rig.steps import AMI, REAL_LIST, WEST, entry


def read(listed, warnings=None, **inputs):
    text = listed if isinstance(listed, str) else json.dumps(listed)
    fields = Fields("Input", {"runs-on-list": text, **inputs})
    warn = ([] if warnings is None else warnings).append
    return read_order(fields, Run("123", 2), {}, warn).requests


def source(listed, **inputs):
    return read(listed, **inputs)[0].sources[-1]


def test_the_real_input():
    [request] = read(REAL_LIST)
    assert request.labels == ("aws_cuda-123-1",)
    assert request.count == 1
    assert request.one_job is True
    [only] = request.sources
    assert only.image == AMI
    assert only.types == ("g5.2xlarge", "g5.4xlarge")
    assert only.markets == (Market.ON_DEMAND,)
    assert only.disk == Disk(64, "/dev/sda1")
    assert only.limits == Limits(lifetime_s=23400, boot_s=600, idle_s=3600)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + json.dumps(json.loads(REAL_LIST), indent="\t").replace("\n", "\r\n"),
        REAL_LIST[1:-1],
        REAL_LIST.replace('"false"', "false"),
        REAL_LIST.replace("aws-", "AWS_").replace('"false"', '" False "'),
        REAL_LIST.replace("}]", ",},]"),
        REAL_LIST.replace('["g5.2xlarge","g5.4xlarge"]', '"g5.2xlarge, g5.4xlarge"'),
        f"- runs-on: aws_cuda-123-1\n  aws-ami: {AMI}\n  aws-type: [g5.2xlarge, g5.4xlarge]\n"
        "  aws-disk: /dev/sda1:64\n  aws-spot: false\n  aws-subnet: none\n  cmake_args: {a: [b]}\n",
    ],
)
def test_other_spellings_give_the_same_request(text):
    assert read(text) == read(REAL_LIST)


BLOCK = f"""\
- runs-on: [a, b]
  aws-ami: {AMI}
  aws-type:
    - g5.xlarge
  tags:
    team: ml ops
  fallback:
    - aws-type: g6.xlarge
      aws-disk: /dev/sda1:64
  aws-spot: false
"""
FLOW = (
    f'[{{runs-on: [a, b], aws-ami: "{AMI}", aws-type: [g5.xlarge], tags: {{team: "ml ops"}},\n'
    "  fallback: [{aws-type: g6.xlarge, aws-disk: /dev/sda1:64,},], aws-spot: false,},]"
)


@pytest.mark.parametrize(
    "text",
    [
        BLOCK.replace("  ", "\t"),
        BLOCK.replace(": ", ":\t").replace("\n", " \t\r\n"),
        BLOCK.replace("  ", "\xa0\xa0").replace(": ", ":\xa0").replace("- ", "-\xa0"),
        BLOCK.replace("\n", "\r").replace("aws-", "\u200baws-"),
        "\ufeff# it's a comment\n" + BLOCK.replace("\n", "\t# don't\n"),
        FLOW,
        FLOW.replace(": ", ":").replace(", ", ","),
        FLOW.replace(": ", "\xa0:\t").replace(", ", ",\xa0").replace("  ", "\t"),
        FLOW.replace('"', "'"),
        FLOW.replace(' "', " \u201c").replace('"', "\u201d"),
        "// ours\n" + FLOW.replace("\n", " // it's so\n").replace("false", "false /* a\nb */"),
        f"{{include: {FLOW}}}",
        json.dumps(FLOW),
        FLOW.replace("[a, b]", """'["a", "b"]'""").replace('{team: "ml ops"}', "'team: ml ops'"),
    ],
    ids=range(14),
)
def test_text_as_it_is_typed_or_pasted(text):
    assert read(text) == read(BLOCK)
    assert source(text).tags == (("team", "ml ops"),)


@pytest.mark.parametrize("indent", ["  ", "\t", "\xa0\xa0"])
def test_tidying_leaves_a_script_and_quoted_text_alone(indent):
    script = 'cat <<-E\n\t{a:1} \xa0// "it\n\nE # x\n'
    body = "".join(f"{indent * 2}{line}\n" for line in script.splitlines())
    text = f"- aws-ami: {AMI}\n{indent}pre-runner-script: |\n{body}{indent}aws-type: g5.xlarge\n"
    read_back = source(text + f"{indent}tags: {{a: 'x:\xa0//y', b: http://c/d, e:f: g}}")
    assert read_back.pre_runner_script == script
    assert dict(read_back.tags) == {"a": "x:\xa0//y", "b": "http://c/d", "e:f": "g"}


@pytest.mark.parametrize("label", ["007", "1e3", "no", "1:30", "1.10"])
def test_a_label_stays_text(label):
    assert read(f"runs-on: {label}\naws-type: g5.xlarge\naws-ami: {AMI}")[0].labels == (label,)


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("1h30m", 5400), ("2d", 172800), (45, 45), ("1.5H", 5400)]
)
def test_durations(text, seconds):
    assert source(entry(aws_timebomb=text), max_lifetime="9h").limits.lifetime_s == seconds


def test_an_entry_overrides_the_inputs():
    inputs = {"label": "input", "aws-region": "eu-west-1", "max-lifetime": "2h"}
    own, plain = read([entry(max_lifetime="1h", **WEST), entry(runs_on=None)], **inputs)
    assert [
        (r.label, r.sources[0].place.name, r.sources[0].limits.lifetime_s) for r in (own, plain)
    ] == [
        ("gpu", "us-west-2", 3600),
        ("input", "eu-west-1", 7200),
    ]


def test_the_default_label_is_the_runs_own():
    label = read(entry(runs_on=None))[0].label
    assert label[:10] == "gpu-123-2-"
    assert len(label) == 14


def test_a_fallback_inherits_all_but_the_ids_of_another_region():
    base = entry(aws_subnet="subnet-1", aws_security_group="sg-1", aws_disk="64", tags={"a": "b"})
    same = source(base | {"fallback": [{"aws-type": "g6.xlarge"}]})
    assert same.types == ("g6.xlarge",)
    assert same.image == AMI
    assert same.subnets == ("subnet-1",)
    moved = source(base | {"fallback": WEST | {"aws-subnet": "none"}})
    assert moved.subnets == ()
    assert moved.security_groups == ()
    assert moved.disk == Disk(64)
    assert moved.tags == (("a", "b"),)
    assert moved.types == ("g5.xlarge",)
    assert source(base | {"fallback": [{"aws-subnet": "none"}]}).subnets == ()


def test_foreign_keys_are_ignored_and_near_misses_warn():
    warnings = []
    read(entry(image="x", name="y", targets="z", docker_pul="a", boot_timout="1m"), warnings)
    assert [warning.rpartition(" ")[2] for warning in warnings] == [
        "'docker-pull'?",
        "'boot-timeout'?",
    ]


def test_a_first_label_that_every_runner_has_warns():
    warnings = []
    read(entry(runs_on=["self-hosted", "gpu"]), warnings)
    assert "Put a label of this job's own first" in warnings[0]


ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("listed", "said"),
    [
        ('[{"runs-on": "a"', "neither JSON nor YAML"),
        ("g5.xlarge", "entry 1 is 'g5.xlarge', not a mapping"),
        ('{"count": 1, "count": 2}', "'count' has two values"),
        ("[" * 5000, "nested more than 20"),
        ("#" * 100_001, "over 100 KB"),
        (ALIASES, "aliases"),
        ("tags:\n  a:\n\tb: c", "how wide a tab is"),
        ("&a [*a]", "nested more than 20"),
        (entry(aws_type=None), "'aws-type' is missing"),
        (entry(aws_type="g5 xlarge"), "'aws-type' is 'g5 xlarge'"),
        (entry(aws_ami="ubuntu"), "an owner and a name's pattern"),
        (entry(gpu="H100:0"), "such as L4 or H100:2"),
        (entry(gpu="NVIDIA"), "such as L4 or H100:2"),
        (entry(capacity_wait="-1"), "from 0s"),
        (entry(aws_spot="maybe"), "false or only"),
        (entry(aws_region="us-east-1a"), "a region such as"),
        (entry(count=0), "from 1 to 256"),
        ([entry(count=200), entry(count=57)], "asks for 257 runners"),
        (entry(one_job="maybe"), "true or false"),
        (entry(max_lifetime="1:30"), "such as 90s"),
        (entry(idle_timeout=0), "from 1s"),
        (entry(max_lifetime="1h", aws_timebomb="2h"), "another name"),
        (entry(runs_on="x" * 257), "at most 256"),
        (entry(runs_on=[f"l{n}" for n in range(98)]), "at most 97"),
        (entry(tags="a=b"), "a mapping such as"),
        (entry(pre_runner_script="a\0b"), "NUL"),
        (
            entry(fallback=[{"aws-region": "us-west-2"}]),
            "fallback 1: 'aws-ami' is missing: the one for us-east-1",
        ),
        (entry(fallback=[{"count": 2}]), "applies to a whole entry"),
        (entry(fallback=[{"gcp-type": "g2-standard-4"}]), "1: 'gcp-project' is missing"),
        (entry(gcp_type="g2-standard-4"), "'aws-ami' and 'gcp-type' are for different back ends"),
        (entry(max_hourly_price="2,50"), "US dollars an hour"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_bad_input_is_named(listed, said):
    with pytest.raises(InputError) as caught:
        read(listed)
    assert said in str(caught.value)


@pytest.mark.parametrize(
    ("inputs", "env", "said"),
    [
        ({"mode": "start_spot"}, {}, "'mode' is 'start_spot'. Give one of start, stop"),
        ({"gh_personal_access_token": " "}, {}, "A secret reads as empty"),
        ({"aws_secret_key": ""}, {}, "'AWS_SECRET_KEY' is empty"),
        ({"github_token": "ghp_one\nghp_two"}, {}, "Store the secret again"),
        ({"organization": "other"}, {}, "cannot take jobs of acme/kernels"),
        ({"dry_run": "maybe"}, {}, "'dry-run' is 'maybe'. Give true or false"),
        ({}, {"GITHUB_REPOSITORY": "acme/../x"}, "owner/name"),
        ({}, {"GITHUB_RUN_ID": "1*"}, "the number of a workflow run"),
        ({}, {"GITHUB_API_URL": "http://me:ghp_one@[x"}, "GITHUB_API_URL"),
        ({}, {"GITHUB_API_URL": "", "GITHUB_SERVER_URL": "http://[x"}, "GITHUB_SERVER_URL"),
        ({}, {"AWS_ENDPOINT_URL": "http://[x"}, "AWS_ENDPOINT_URL"),
        ({}, {"PROVISIONER_INPUTS": "[]"}, "not a JSON object"),
    ],
)
def test_a_bad_step_exits_2_before_any_call(steps, sandbox, inputs, env, said):
    mode = inputs.get("mode", "start")
    result = steps.run(mode, [entry()], env=env, **{k: v for k, v in inputs.items() if k != "mode"})
    assert result.status == 2
    assert sandbox.ec2.log == []
    assert sandbox.github.log == []
    assert said in result.error
    assert "ghp_one" not in result.log


@pytest.mark.parametrize(
    ("server", "api"),
    [
        ("", "https://api.github.com"),
        ("https://git.example.com/", "https://git.example.com/api/v3"),
        ("https://acme.ghe.com", "https://api.acme.ghe.com"),
    ],
)
def test_the_api_follows_from_the_server(server, api):
    environ = {"GITHUB_REPOSITORY": "a/b", "GITHUB_SERVER_URL": server}
    assert (
        read_settings(Fields("Input", {}), environ, BadSettings(), any_repository=False).api_url
        == api
    )


def test_the_region_comes_from_the_environment_last():
    assert default_region(read_default_places({}, BadSettings())) == "us-east-1"
    both = {"AWS_REGION": "eu-west-1", "AWS_DEFAULT_REGION": "us-west-2"}
    assert default_region(read_default_places(both, BadSettings())) == "eu-west-1"


def test_a_lease_of_schema_1_is_read_whole():
    stored = {"schema": "1", "repository": "a/b", "run": "9/2", "label": "gpu"}
    stored |= {"runner": "provisioner-9-2-0123abcd", "expires": "2030-01-02T03:04:05Z"}
    assert read_lease(stored).fields() == stored
    assert read_lease(stored | {"run": "manual"}).run == Run()
    for damage in ({"schema": "2"}, {"run": "9"}, {"expires": "soon"}):
        assert read_lease(stored | damage) is None


VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(max_size=12),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(list(keys.DECLARED)), inner, max_size=3)
    ),
    max_leaves=6,
)
ENTRIES = st.dictionaries(st.sampled_from(list(keys.DECLARED)), VALUES, max_size=2)


@pytest.mark.slow
@given(
    st.text("[]{}:,-&*!<|>?#'\"\\ \n\tax0")
    | st.text()
    | ENTRIES.map(lambda e: json.dumps(entry() | e))
)
def test_any_text_gives_requests_or_our_error(text):
    with suppress(InputError):
        read_selection(Fields("Input", {"runs-on-list": text}), {}, BadSettings())
    with suppress(InputError):
        assert all(request.labels and request.sources for request in read(text))


@given(
    st.recursive(
        st.text("ab :,#'\"[{|-/\t\n\xa0", max_size=8),
        lambda inner: st.lists(inner) | st.dictionaries(st.text("ab-: ", min_size=1), inner),
        max_leaves=8,
    ),
    st.sampled_from([None, True, False]),
    st.sampled_from([None, '"', "'", "|"]),
)
def test_tidying_does_not_change_what_good_yaml_means(data, flow, style):
    text = yaml.safe_dump({"k": data}, default_flow_style=flow, default_style=style)
    assert read_tree("text", text) == {"k": data}


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")) | st.text("'\"\\$`!\n ~x1"))
def test_bash_reads_back_any_quoted_text(text):
    printed = subprocess.run(
        ["bash", "-c", f'v={quote(text)}; printf %s "$v"'], capture_output=True
    )
    assert printed.stdout == text.encode()
