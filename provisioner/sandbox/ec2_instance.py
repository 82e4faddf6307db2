"""One instance of the EC2 stand-in, and the stages through which it ends."""

import base64
import gzip
from dataclasses import dataclass, field
from typing import Any

from moto.ec2.models.instances import StateReason

from provisioner.runtime.clock import Clock, SystemClock

# EC2 lists a terminated instance for about this long. After that its id is unknown.
_LISTED_AFTER_ENDING_S = 3600
_STATE_CODES = {"shutting-down": 32, "terminated": 48}


@dataclass(kw_only=True)
class Instance:
    id: str
    region: str
    parameters: dict[str, str]
    launched_at: float
    record: Any  # This is moto's own object for the instance.
    console: str = ""
    listed_from: float = 0
    clock: Clock = field(default_factory=SystemClock)
    shutdown_s: float = 0  # It stays in the state shutting-down for this long.
    ended_at: float | None = None

    @property
    def running(self) -> bool:
        return self.record.state not in _STATE_CODES

    @property
    def holds_quota(self) -> bool:
        return bool(self.record.state != "terminated")

    @property
    def is_listed(self) -> bool:
        now = self.clock.now()
        forgotten = self.ended_at is not None and now > self.ended_at + _LISTED_AFTER_ENDING_S
        return now >= self.listed_from and not forgotten

    @property
    def tags(self) -> dict[str, str]:
        return {tag["key"]: tag["value"] for tag in self.record.get_tags()}

    @property
    def user_data(self) -> bytes:
        return base64.b64decode(self.parameters.get("UserData", ""))

    @property
    def script(self) -> str:
        data = self.user_data
        return (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode()

    def terminate(self) -> None:
        """Ends the instance as the API does. moto alone would end it at once."""
        if self.running:
            self.record.terminate()
            self.ended_at = self.clock.now()
            self.tick()

    def end(self, code: str, message: str = "") -> None:
        """Ends the instance for a reason of EC2's or of the machine's own."""
        self.terminate()
        self.record._reason = ""  # EC2 gives no time for an ending that nobody asked for.
        self.record.state_reason = StateReason(f"{code}: {message}".strip(": "), code)

    def tick(self) -> None:
        if self.ended_at is not None:
            is_over = self.clock.now() >= self.ended_at + self.shutdown_s
            name = "terminated" if is_over else "shutting-down"
            self.record._state.name, self.record._state.code = name, _STATE_CODES[name]
