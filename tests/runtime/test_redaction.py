"""Secrets are removed from the whole stream, and nothing else is changed."""

import base64
import io
import itertools
import random
import re
import textwrap

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from provisioner.inputs.secrets import hide_secrets
from provisioner.runtime.lines import WholeLines, from_a_whole_line
from provisioner.runtime.log import Log
from provisioner.runtime.text.fields import Fields, trim

BEGIN, END = "-----BEGIN RSA PRIVATE KEY-----", "-----END RSA PRIVATE KEY-----"


def key_lines(size, width=64, seed=0):
    return textwrap.wrap(base64.b64encode(random.Random(seed).randbytes(size)).decode(), width)


def log_with(**inputs):
    stream = io.StringIO()
    log = Log(stream, annotate=True)
    hide_secrets(Fields("Input", inputs), {}, log)
    return log, stream


def written(text, cuts=(), **inputs):
    """Returns what reaches the log if the text arrives in these reads, and what reaches a file."""
    log, stream = log_with(**inputs)
    data, lines = text.encode(), WholeLines()
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    parts = [lines.add(data[start:end]) for start, end in itertools.pairwise(edges)]
    for part in filter(None, [*parts, lines.rest()]):
        log.relay_and_redact(part)
    return stream.getvalue(), log.redact_output(text)


VISIBLE = st.characters(exclude_categories=["Cc", "Cs", "Zl", "Zp"])
AROUND = st.text(st.characters(exclude_categories=["Cs"]) | st.sampled_from("\n\r :=-\x1b[m"))
CUTS = st.lists(st.integers(0, 5000), max_size=12) | st.just(range(3000))
WORDS = st.sampled_from(
    [
        *("tokens", "num_tokens=123456789", "KeyError: 'tags'", "password:", "key=value", "a::b"),
        *("https://example.com/a", "#[derive]", "\x1b[31mred\x1b[0m", "\t", "100%", "İé✓", "done"),
        *(f"expected {BEGIN} here", "Error: no", "ghost", "AAAA"),
    ]
)
PLAIN_LINES = st.lists(st.lists(WORDS, max_size=5).map(" ".join), max_size=12)
FORMS = st.sampled_from(
    [
        ("", "ghp_" + "a1B2" * 9),
        ("", "github_pat_" + "a1B2_" * 16),
        ("", "AKIA" + "B2C3" * 4),
        ("", "A" + "B2C3" * 7),
        ("", "eyJ" + "a1B2" * 400),
        ("HF_TOKEN=", "hf_a1B2a1B2"),
        ("--password ", "a1B2a1B2"),
    ]
)


@settings(max_examples=200)
@given(st.text(VISIBLE, min_size=4, max_size=40), st.lists(AROUND, min_size=2, max_size=4), CUTS)
@example("  hunter2 ", ["", ""], [3])
@example("abab", ["ab", "ab", ""], [])
def test_no_value_of_env_is_written(value, around, cuts):
    secret = trim(value)
    assume(len(secret) >= 4 and "*" not in secret)
    assume(not re.fullmatch(r"""(?i)["']*(true|false|yes|no|on|off|-?[0-9.]{1,5})["']*""", secret))
    for text in written(value.join(around), cuts, env=f"ANY={value}"):
        assert secret not in text


@given(st.lists(st.text(VISIBLE, min_size=8), min_size=1, max_size=4), AROUND, AROUND, CUTS)
def test_no_line_of_a_credential_is_written(lines, before, after, cuts):
    assume(all(len(trim(line)) >= 8 and "*" not in line for line in lines))
    secret = "\n".join(lines)
    for text in written(before + secret + after, cuts, ssh_key=secret):
        assert [line for line in lines if trim(line) in text] == []


@given(FORMS, AROUND, AROUND, CUTS)
def test_no_secret_that_is_known_by_its_form_is_written(form, before, after, cuts):
    name, secret = form
    for text in written(f"{before}\n{name}{secret}\n{after}", cuts):
        assert secret[-8:] not in text


@given(
    st.builds(key_lines, st.integers(48, 1700), st.sampled_from([64, 70]), st.integers(0, 9)),
    st.sampled_from(["", "  ", "[   12.345678] cloud-init[812]: ", "+ "]),
    st.sampled_from(["\n", "\r\n"]),
    PLAIN_LINES,
    CUTS,
)
def test_no_line_of_a_private_key_is_written(body, prefix, newline, around, cuts):
    lines = [*around, *(prefix + line for line in [BEGIN, *body, END]), *around, "the end"]
    for text in written(newline.join(lines), cuts):
        shown = text.splitlines()
        assert len(shown) == len(lines)
        assert shown[len(around) + 1 :][: len(body)] == [f"{prefix}***"] * len(body)
        assert shown[-len(around) - 1 :] == [*around, "the end"]


@given(PLAIN_LINES, PLAIN_LINES, FORMS, CUTS)
@example([f"expected {BEGIN} here"], [], ("", "eyJ" + "a1B2" * 400), [])
def test_lines_with_no_secret_and_no_command_are_unchanged(before, after, form, cuts):
    lines = [*before, "".join(form), "a hunter2", *after]
    env = "DB_PASS=hunter2\nTOKENIZERS_PARALLELISM=false"
    for text in written("".join(f"{line}\n" for line in lines), cuts, env=env):
        assert text.split("\n") == [*before, f"{form[0]}***", "a ***", *after, ""]


@given(st.lists(AROUND | st.sampled_from(["::", "##[", "\x1b[0m", "#", "\x00"])), CUTS)
def test_no_output_acts_as_a_workflow_command(parts, cuts):
    text, _ = written("".join(parts), cuts)
    assert "##[" not in text
    assert not any(line.lstrip().startswith("::") for line in re.split("[\r\n]", text))


@pytest.mark.parametrize(
    ("value", "is_hidden"),
    [
        *((value, True) for value in ("abcd", "hunter2", "123456", " padded ", '"quoted"')),
        *((value, False) for value in ("abc", "false", "TRUE", "8080", "29500", "3.11", '"true"')),
    ],
)
def test_which_values_of_env_are_secrets(value, is_hidden):
    shown = value.strip(' "')
    assert written(f"<{shown}>\n", env=f"X={value}")[0] == (
        "<***>\n" if is_hidden else f"<{shown}>\n"
    )


def test_a_colour_in_the_middle_of_a_secret_does_not_hide_it():
    texts = written("\x1b[1mok\x1b[0m\nhun\x1b[31mter\x1b[0m2\n", env="A=hunter2")
    assert texts == ("\x1b[1mok\x1b[0m\n***\n",) * 2


def test_a_secret_survives_no_cut_of_a_very_long_line():
    text = "." * 70_000 + "hunter2" + "." * 70_000 + "\n"
    assert written(text, [70_003], env="A=hunter2") == (text.replace("hunter2", "***"),) * 2


BODY = key_lines(1200)


@pytest.mark.parametrize(
    "text",
    [
        "\n".join([*BODY[5:], "QUJD", END]),
        "\n".join([BEGIN, *BODY]),
        "\n".join([BEGIN, "Proc-Type: 4,ENCRYPTED", "DEK-Info: AES-128-CBC,0A", "", *BODY, END]),
        "\n".join(f"{line}\nsh[9]: {line}\nkernel: eth0 is up" for line in [BEGIN, *BODY, END]),
        '{"key": "' + "\\n".join([BEGIN, *BODY, "QUJD", END]) + '"}',
        " ".join([BEGIN, *BODY, "QUJD", END]),
    ],
    ids=["its tail", "its head", "with headers", "relayed", "in JSON", "unquoted"],
)
def test_a_key_is_removed_in_whatever_form_a_log_has_it(text):
    for result in written(f"before\n{text}\nand after\n"):
        assert [line for line in [*BODY, "QUJD"] if line in result] == []
        assert result.startswith("before\n")
        assert result.endswith("\nand after\n")
        assert result.count("eth0 is up") == text.count("eth0 is up")


@pytest.mark.parametrize(
    "mention", [BEGIN, f"It must begin with {BEGIN}", f"{BEGIN} ... {END}", END]
)
def test_a_line_that_only_mentions_a_key_changes_nothing(mention):
    digest = "0123456789abcdef" * 4
    text = f"sha256: {digest}\n{mention}\nretrying\ncommit {digest[:40]}\nsha256: {digest}\nok\n"
    assert written(text) == (text, text)


def test_a_tail_that_was_cut_loses_its_broken_first_line():
    assert from_a_whole_line("ter2\nrest\n", most_bytes=10) == "rest\n"
    assert from_a_whole_line("whole\nrest\n", most_bytes=64) == "whole\nrest\n"


@pytest.mark.parametrize(
    "lines", [[f"é To end it, run: {n} " + "x" * 300 for n in range(20)], ["y" * 9000]]
)
def test_an_error_that_is_too_long_for_an_annotation_is_whole_in_the_log(lines):
    log, stream = log_with()
    log.error("\n".join(lines))
    annotation, *rest = stream.getvalue().splitlines()
    shown = annotation.removeprefix("::error::").replace("%0A", "\n")
    assert len(shown) <= 4096
    assert [line for line in [*shown.splitlines(), *rest] if line in lines] == lines


def test_a_line_that_never_ends_is_passed_on_without_cutting_a_secret():
    log = Log(io.StringIO())
    log.hide("correct horse battery")
    lines, given = WholeLines(log.redact), "correct horse battery é " * 30_000
    pieces = [lines.add(given.encode()) for _ in range(14)] + [lines.rest()]
    assert max(map(len, pieces)) < 5_000_000
    is_whole = "".join(map(log.redact, pieces)) == "*** é " * 420_000
    assert is_whole
