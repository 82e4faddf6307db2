"""The way to GitHub: its budget, proxies and certificates."""

import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import StringIO

import pytest

from provisioner.errors import ProvisionerError
from provisioner.github.limiter import POINTS_A_MINUTE, Limiter
from provisioner.github.transport import ONE_TRY, Transport
from provisioner.runtime.log import Log
from provisioner.sandbox.service import Answer, reply
from tests.rig import needs
from tests.rig.steps import entry


def get(url, clock, token="token"):
    return Transport(url, clock, Log(StringIO())).request(
        "GET", "/repos/a/b", token=token, retries=ONE_TRY
    )


def test_no_minute_has_more_points_than_the_budget(clock):
    limiter, times = Limiter(clock), []
    for _ in range(400):
        limiter.acquire("token", 5, longest_hold_s=0)
        times.append(clock.now())
    busiest = max(sum(start <= time < start + 60 for time in times) for start in times)
    assert 5 * busiest == POINTS_A_MINUTE < 900


@pytest.mark.moto
def test_a_proxy_is_used_unless_the_host_is_exempt(sandbox, clock, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("http_proxy", sandbox.github.url.replace("//", "//me:p%40ss@"))
        assert get("http://localhost:9", clock, sandbox.github.token).status == 200
        patch.setenv("no_proxy", "127.0.0.1")
        get(sandbox.github.url, clock, sandbox.github.token)
    proxied, direct = (call.headers for call in sandbox.github.log)
    assert proxied["host"] == "localhost:9"
    assert proxied["proxy-authorization"] == "Basic bWU6cEBzcw=="
    assert "proxy-authorization" not in direct


def test_a_page_from_a_proxy_is_not_taken_for_an_answer(steps, sandbox):
    sandbox.github.fault("*", reply(Answer(200, b"<html>Sign in</html>")), times=2)
    steps.started(entry())
    assert len(sandbox.github.calls("downloads")) == 3


class Empty(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.end_headers()


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"])
def test_a_private_certificate_authority_must_be_named(tmp_path, clock, monkeypatch, variable):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = [needs.program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
    command += ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Empty) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}"
        with pytest.raises(ProvisionerError, match="Point SSL_CERT_FILE"):
            get(url, clock)
        monkeypatch.setenv(variable, str(certificate))
        assert get(url, clock).status == 204
        server.shutdown()
