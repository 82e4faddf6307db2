"""The service at which a cloud machine asks about itself."""

from provisioner.sandbox.service import Answer, Service


class Metadata(Service):
    """This answers as the two clouds' documents say. EC2's wants a token first."""

    has_notice = False
    vm = None  # The attributes are those of this VM of Compute Engine.

    def identify(self, call):
        return call.path.rpartition("/")[2]

    def serve(self, call):
        if (call.method, call.path) == ("PUT", "/latest/api/token"):
            is_whole = "x-aws-ec2-metadata-token-ttl-seconds" in call.headers
            return Answer(200, b"token") if is_whole else Answer(400)
        if (
            call.path.startswith("/latest/")
            and call.headers.get("x-aws-ec2-metadata-token") != "token"
        ):
            return Answer(401)
        if call.path == "/latest/dynamic/instance-identity/document":
            return Answer(200, b'{\n  "accountId" : "111122223333",\n  "region" : "us-east-1"\n}')
        if call.path == "/latest/meta-data/spot/instance-action":
            return Answer(200, b'{"action": "terminate"}') if self.has_notice else Answer(404)
        if call.headers.get("metadata-flavor") != "Google":
            return Answer(403)
        if call.path.startswith("/computeMetadata/v1/instance/attributes/") and self.vm:
            value = self.vm.metadata.get(call.operation)
            return Answer(404) if value is None else Answer(200, value.encode())
        if call.path == "/computeMetadata/v1/instance/zone":
            return Answer(200, b"projects/123456789/zones/us-central1-a")
        is_known = call.path == "/computeMetadata/v1/instance/preempted"
        return Answer(200, b"TRUE" if self.has_notice else b"FALSE") if is_known else Answer(404)
