"""A real S3 service, which checks signatures and enforces a session's policy."""

import json
import os
import re
import subprocess
from dataclasses import replace

import boto3
import urllib3

from tests.rig import needs
from tests.rig.site import free_port, is_listening
from tests.rig.steps import until

BUCKET = "ci-store"


class Minio:
    def __init__(self, sandbox, folder):
        needs.loopback_only()
        self._sandbox, port = sandbox, free_port()
        self.url, self.address = f"http://127.0.0.1:{port}", f"s3://{BUCKET}"
        key, secret = (sandbox.secrets[f"AWS_{name}_KEY"] for name in ("ACCESS", "SECRET"))
        self.login = key, secret
        settings = {"MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret, "HOME": str(folder)}
        self.process = subprocess.Popen(
            [needs.program("minio"), "server", "--address", f"127.0.0.1:{port}", folder / "minio"],
            env=settings
            | {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "PATH": os.environ["PATH"]},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        session = boto3.Session(key, secret, region_name="us-east-1")
        self.s3, self._sts = (session.client(name, endpoint_url=self.url) for name in ("s3", "sts"))
        until(lambda: is_listening(port))
        self.s3.create_bucket(Bucket=BUCKET)
        # The sandbox restores the variable.
        os.environ["AWS_ENDPOINT_URL_S3"] = sandbox.s3.url = self.url
        sandbox.s3.read = self._read
        sandbox.ec2.fault("AssumeRoleWithWebIdentity", self._assume, times=None)

    def close(self):
        self.process.kill()
        self.process.wait()

    def _read(self, link):
        return fetch(link)[1] if self.process.poll() is None else ""

    def _assume(self, call, proceed):
        """The stand-in judges the token. The session is MinIO's, with the shipped rights."""
        answer = proceed()
        if answer.status != 200:
            return answer
        shipped = (needs.ROOT / "iam/store-policy.json").read_text().replace("YOUR-BUCKET", BUCKET)
        # MinIO has no such setting, and refuses a policy that names it.
        shipped = json.dumps(json.loads(shipped.replace('"s3:GetBucketPublicAccessBlock",', "")))
        given = self._sts.assume_role(
            RoleArn=call.parameters["RoleArn"],
            RoleSessionName="test",
            Policy=call.parameters.get("Policy", shipped),
            DurationSeconds=int(call.parameters.get("DurationSeconds", 3600)),
        )["Credentials"]
        body = answer.body.decode()
        for name in ("AccessKeyId", "SecretAccessKey", "SessionToken"):
            body = re.sub(f"(?<=<{name}>)[^<]*", given[name], body)
        return replace(answer, body=body.encode())


def fetch(link):
    """Returns the status, and the text if that is 200."""
    answer = urllib3.request("GET", link, retries=False)
    return answer.status, answer.data.decode() * (answer.status == 200)
