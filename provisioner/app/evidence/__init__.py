"""What a step leaves for people to read: a job summary, a record and consoles."""

from provisioner.app.evidence.findings import summarizing
from provisioner.app.evidence.keeping import keeping_evidence

__all__ = ["keeping_evidence", "summarizing"]
