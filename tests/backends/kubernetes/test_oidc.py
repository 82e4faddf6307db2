"""The example's kubeconfig logs in to a real API server that is set up as the manual says."""

import base64
import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
import pytest
import yaml
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from provisioner.sandbox.service import Answer
from tests.rig.control_plane import ISSUER, URL
from tests.rig.needs import ROOT
from tests.rig.steps import until

pytestmark = pytest.mark.slow

SUBJECT = "repo:acme/kernels:ref:refs/heads/main"


@pytest.fixture
def issuer(pods):
    """Publishes a key as GitHub does, and returns that key."""
    key = load_pem_private_key(pods.plane.key.read_bytes(), None)
    public = jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), as_dict=True)
    about = {"issuer": ISSUER, "jwks_uri": f"{ISSUER}/keys", "keys": [public]}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(about).encode())

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pods.plane.certificate, pods.plane.key)
    with HTTPServer(("127.0.0.1", int(ISSUER.rpartition(":")[2])), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield key
        server.shutdown()


def test_the_examples_step_may_use_the_namespace(steps, sandbox, pods, issuer):
    def sign(call, proceed):
        proceed()
        claims = {"iss": ISSUER, "sub": SUBJECT, "aud": call.parameters["audience"]}
        token = jwt.encode(claims | {"exp": int(time.time()) + 300}, issuer, "RS256")
        return Answer.json(200, {"value": token})

    sandbox.github.fault("oidc", sign, times=None)
    pods.change("rolebindings", "ci", subjects=[{"kind": "User", "name": f"github:{SUBJECT}"}])
    example = yaml.safe_load((ROOT / "examples/kubernetes.yml").read_text())
    config = example["jobs"]["serve"]["steps"][0]["with"]["kubeconfig"]
    authority = base64.b64encode(pods.plane.certificate.read_bytes()).decode()
    config = config.replace("${{ vars.CLUSTER_URL }}", URL)
    config = config.replace("${{ vars.CLUSTER_CA }}", authority)
    # The API server looks for the issuer every ten seconds.
    until(lambda: time.sleep(1) or steps.stop(pods.entry, kubeconfig=config).status == 0)
    assert steps.stop(pods.entry).status == 1
