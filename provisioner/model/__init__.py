"""The words that every other layer uses. Nothing here does any input or output."""

from provisioner.model.checks import Check, CheckStatus
from provisioner.model.github import CommitStatus, Download, Downloads, RunnerFiles
from provisioner.model.machines import (
    WHOLE_HOST,
    EndingReason,
    Machine,
    Market,
    PartlyListed,
    State,
    TerminationFailure,
    machines_found_before,
)
from provisioner.model.offers import Alike, Offer, Payload, Quota, QuotaLimit, Rate, Refusal
from provisioner.model.places import Area, DefaultPlaces, Place
from provisioner.model.requests import (
    Limits,
    Request,
    RunnerSetup,
    ServedJob,
    ServeOptions,
    Source,
    StartRequests,
)

__all__ = [
    "WHOLE_HOST",
    "Alike",
    "Area",
    "Check",
    "CheckStatus",
    "CommitStatus",
    "DefaultPlaces",
    "Download",
    "Downloads",
    "EndingReason",
    "Limits",
    "Machine",
    "Market",
    "Offer",
    "PartlyListed",
    "Payload",
    "Place",
    "Quota",
    "QuotaLimit",
    "Rate",
    "Refusal",
    "Request",
    "RunnerFiles",
    "RunnerSetup",
    "ServeOptions",
    "ServedJob",
    "Source",
    "StartRequests",
    "State",
    "TerminationFailure",
    "machines_found_before",
]
