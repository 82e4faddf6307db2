"""The job summary, the evidence, and what stop says of a machine that was lost."""

import base64
import json
import re
import signal

import pytest

from provisioner.lifecycle import consoles
from provisioner.runtime.redaction import without_secrets
from provisioner.sandbox import Boot, ec2
from tests.rig.steps import AMI, Hang, entry, key_of, leftovers


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "new" / "evidence"


@pytest.fixture
def step(steps, folder):
    def step(mode, *entries, **inputs):
        env = {"GITHUB_STEP_SUMMARY": str(steps.summary)}
        return steps.run(mode, entries, env=env, **{"evidence_dir": str(folder)} | inputs)

    return step


def record(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


@pytest.mark.moto
def test_start_and_stop_tell_their_story(step, sandbox, folder):
    sandbox.ec2.sell_out("g5.xlarge")
    sandbox.machines.default = Boot(online_after_s=40, console="booted\n")
    started = step("start", entry(aws_type="g5.xlarge,g6.xlarge", runs_on="aws_cuda"))
    [instance] = sandbox.ec2.running
    assert (
        "| aws_cuda | g5.xlarge | on-demand | us-east-1 | InsufficientInstanceCapacity"
        in started.summary
    )
    assert re.search(
        rf"\| {instance.id} \| aws_cuda \| g6.xlarge .*\| 4\ds \|.*came online", started.summary
    )

    instance.console += "working\n"
    stopped = step("stop", label="aws_cuda")
    assert re.search(rf"stop: done.*\| {instance.id} .*was terminated", stopped.summary, re.S)
    operations = [call.operation for call in sandbox.ec2.log]
    assert operations[operations.index("TerminateInstances") - 1] == "GetConsoleOutput"
    [machine] = record(folder, "stop")["machines"]
    assert (folder / machine["console"]).read_text() == "booted\nworking\n"
    step("stop", label="aws_cuda")
    assert record(folder, "stop")["machines"][0]["events"] == ["was terminated"]
    assert "had already ended" in record(folder, "stop-2")["machines"][0]["events"][0]


def test_schema_1_keeps_its_fields(step, folder):
    step("start", entry())
    written = record(folder, "start")
    assert written["schema"] == 1
    assert written["run"] == "123/1"
    assert written["outcome"] == "done"
    for part, fields in (
        (written, "provisioner mode repository began seconds error offers machines"),
        (written["offers"][0], "label type market region zone subnet answer machine"),
        (written["offers"][0], "after-seconds seconds"),
        (written["machines"][0], "id backend region zone type market repository run label runner"),
        (
            written["machines"][0],
            "expires launched seconds-to-online ended age-seconds events console",
        ),
    ):
        assert part.keys() >= set(fields.split())


@pytest.mark.moto
def test_a_failed_start_keeps_each_console_without_secrets(step, sandbox, folder):
    launched = sandbox.ec2.on_launch

    def leak(instance):
        launched(instance)
        instance.console = f"{instance.script}\nprovisioner: FAILED docker: no\n"

    sandbox.ec2.on_launch = leak
    sandbox.machines.default = Boot(online_after_s=None)
    result = step("start", entry())
    written = record(folder, "start")
    assert result.status == 1
    assert written["outcome"] == "failed"
    assert leftovers(sandbox) == []
    assert "3 machines in a row" in written["error"]
    assert "3 machines in a row" in result.summary
    texts = [(folder / machine["console"]).read_text() for machine in written["machines"]]
    assert ["FAILED docker" in text for text in texts] == [True] * 3
    for call in sandbox.github.calls("mint"):
        assert key_of(call)[0] not in "".join(texts) + result.summary


@pytest.mark.parametrize(
    "line",
    [
        "+ export HF_TOKEN=hunter2hunter2",
        "./config.sh --token hunter2hunter2 --name x",
        '{"SecretAccessKey": "hunter2hunter2"}',
        "> Authorization: Bearer hunter2hunter2",
        "git clone https://me:hunter2hunter2@example.com/a",
        "ghs_hunter2hunter2hunter2hunter2",
        "config eyJ" + "hunter2" * 9,
        "-----BEGIN RSA PRIVATE KEY-----\nhunter2\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_stop_removes_secrets_that_it_was_never_given(step, steps, sandbox, folder, line):
    sandbox.machines.default = Boot(console=f"before\n{line}\nafter")
    steps.started(entry())
    step("stop")
    [text] = (path.read_text() for path in folder.glob("*.log"))
    assert re.fullmatch(r"before\n.*\*\*\*.*\nafter", text, re.S)
    assert "hunter2" not in text


@pytest.mark.parametrize("debug", ["", "true"])
@pytest.mark.moto
def test_a_key_that_is_longer_than_the_consoles_excerpt_is_removed(step, sandbox, folder, debug):
    body = [base64.b64encode(bytes([number, 200, 7]) * 16).decode() for number in range(34)]
    lines = ["-----BEGIN RSA PRIVATE KEY-----", *body, "-----END RSA PRIVATE KEY-----"]
    console = "\n".join([*lines, "KeyError: 'tags'", "provisioner: FAILED docker: no\n"])
    sandbox.machines.next = [Boot(online_after_s=None, console=console)]
    result = step("start", gpu="A10G", ec2_image_id=AMI, runner_debug=debug)
    [kept] = (path.read_text() for path in folder.glob("*.log"))
    for text in (result.log, kept):
        assert [line for line in body if line in text] == []
        assert "KeyError: 'tags'" in text


def test_a_value_of_env_is_hidden_in_any_mode_and_spoils_no_field(step, steps, sandbox, folder):
    sandbox.machines.default = Boot(console="the step is done with hunter2\n")
    steps.started(entry())
    step("stop", env_="STATE=done\nDB_PASS= hunter2 ")
    written = record(folder, "stop")
    assert written["outcome"] == "done"
    assert (folder / written["machines"][0]["console"]).read_text() == "the step is *** with ***\n"


def test_ordinary_talk_of_tokens_is_not_taken_for_a_secret():
    line = "num_tokens=123456789 tokenizer=bert-base-uncased pad_token=0 token: missing"
    assert without_secrets(line) == line


def test_users_text_stays_text_in_the_summary(step):
    summary = step("start", entry(runs_on="<img src=x>|`[a](http://b)` _c_ @d")).summary
    assert not re.search(r"[<`\[@]|http:| _c", summary)
    assert {line.count("|") for line in summary.splitlines() if "img" in line} == {7, 11}
    assert "&#124;" in summary


def test_bad_input_leaves_evidence_too(step, folder):
    assert step("start", entry(count="many")).status == 2
    assert "'count' is 'many'" in record(folder, "start")["error"]


def test_a_bad_folder_stops_a_start_but_not_a_stop(step, steps, sandbox):
    result = step("start", entry(), evidence_dir="/dev/null/x")
    assert result.status == 2
    assert "'evidence-dir'" in result.error
    assert sandbox.ec2.log == []
    steps.started(entry())
    result = step("stop", evidence_dir="/dev/null/x")
    assert result.status == 0
    assert "'evidence-dir'" in result.warnings
    assert leftovers(sandbox) == []


@pytest.mark.moto
def test_a_console_that_hangs_does_not_hold_up_teardown(step, steps, sandbox, monkeypatch):
    assert consoles.BUDGET_S < 10
    monkeypatch.setattr(consoles, "BUDGET_S", 0.1)
    steps.started(entry())
    sandbox.ec2.fault("GetConsoleOutput", hang := Hang())
    assert step("stop").status == 0
    assert leftovers(sandbox) == []
    assert [call.answer for call in sandbox.ec2.calls("GetConsoleOutput")] in ([], [None])
    hang.release.set()


@pytest.mark.moto
def test_after_a_signal_no_console_is_read(steps, sandbox, folder):
    sandbox.github.fault("get_runner", hang := Hang())
    process = steps.spawn("start", entry(), evidence_dir=str(folder))
    assert hang.reached.wait(60)
    process.send_signal(signal.SIGINT)
    assert steps.finish(process).status == 1
    assert leftovers(sandbox) == []
    hang.release.set()
    assert not sandbox.ec2.calls("GetConsoleOutput")
    assert record(folder, "start")["machines"][0]["events"] == ["was terminated"]


OFF = "Client.InstanceInitiatedShutdown"


@pytest.mark.parametrize(
    ("code", "later_s", "console", "said"),
    [
        ("Server.SpotInstanceTermination", 60, "", "was lost to a spot interruption"),
        ("Server.InternalError", 60, "", "was lost to a fault (Server.InternalError)"),
        (OFF, 3700, "provisioner: ended: max-lifetime is over\n", "was lost to its deadline"),
        (OFF, 3700, None, "may have been lost to its deadline"),
        (OFF, 3700, "provisioner: ended: the runner exited\n", None),
        (OFF, 60, "", None),
    ],
)
@pytest.mark.moto
def test_stop_says_why_a_machine_was_lost(step, steps, sandbox, code, later_s, console, said):
    steps.started(entry(max_lifetime="1h"))
    [instance] = sandbox.ec2.running
    sandbox.clock.sleep(later_s)
    instance.console = console or ""
    instance.end(code)
    if console is None:
        sandbox.ec2.fault("GetConsoleOutput", ec2.refuse("UnauthorizedOperation", status=403))
    result = step("stop", evidence_dir="")
    assert result.status == 0
    assert leftovers(sandbox) == []
    assert (said or "powered itself off") in result.summary
    assert said in result.warnings if said else not result.warnings
