"""The subject with which GitHub describes a job to a cloud."""

from collections.abc import Mapping
from dataclasses import dataclass

USUAL_CLAIMS = ("repo", "context")


@dataclass(frozen=True, kw_only=True)
class SubjectForm:
    """A subject is a list of claims, which a repository or its organization can choose."""

    prefix: str  # This is the claim "repo", which in a newer repository has ids in it.
    claims: tuple[str, ...]
    values: Mapping[str, str]  # These claims are the same for every job.

    def of(self, context: str) -> str | None:
        """Returns the subject of a job with a context such as pull_request or environment:gpu.

        Returns None if it has a claim that differs between our jobs, or does not begin with the
        repository, as the role's template demands.
        """
        known = {"repo": self.prefix, "context": context}
        known |= {claim: f"{claim}:{value}" for claim, value in self.values.items()}
        if self.claims[0] != "repo" or len(self.claims) < 2 or set(self.claims) - known.keys():
            return None
        return ":".join(known[claim] for claim in self.claims)
