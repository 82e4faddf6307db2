"""The words that every other layer uses. Nothing here does any input or output."""

from provisioner.model.checks import Check, Status
from provisioner.model.github import CommitStatus, Download, Downloads
from provisioner.model.machines import (
    WHOLE_HOST,
    Ending,
    Failure,
    Machine,
    Market,
    PartlyListed,
    State,
    listed_despite,
)
from provisioner.model.offers import Offer, Payload, Quota, Rate, Refusal
from provisioner.model.places import Area, Home, Place
from provisioner.model.requests import Limits, Order, Request, Setup, Source

__all__ = [
    "WHOLE_HOST",
    "Area",
    "Check",
    "CommitStatus",
    "Download",
    "Downloads",
    "Ending",
    "Failure",
    "Home",
    "Limits",
    "Machine",
    "Market",
    "Offer",
    "Order",
    "PartlyListed",
    "Payload",
    "Place",
    "Quota",
    "Rate",
    "Refusal",
    "Request",
    "Setup",
    "Source",
    "State",
    "Status",
    "listed_despite",
]
