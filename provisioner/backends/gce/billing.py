"""Reads Compute Engine's public price list from Cloud Billing.

This is one request, which is not worth the install of another of Google's libraries.
"""

from typing import Any

_PATH = "/v1/services/6F81-5844-456A/skus"
_FIELDS = (
    "nextPageToken,skus(description,category/usageType,serviceRegions,"
    "pricingInfo/pricingExpression/tieredRates/unitPrice)"
)


class BillingClient:
    def __init__(self, credentials: Any, endpoint: str | None) -> None:
        from google.auth.transport.requests import AuthorizedSession

        self._session = AuthorizedSession(credentials)  # type: ignore[no-untyped-call]
        self._url = (endpoint or "https://cloudbilling.googleapis.com") + _PATH

    def page(self, token: str) -> Any:
        from google.api_core.exceptions import from_http_response

        asked = {"pageSize": "5000", "pageToken": token, "fields": _FIELDS}
        response = self._session.get(self._url, params=asked, timeout=20)
        if not response.ok:
            raise from_http_response(response)  # type: ignore[no-untyped-call]
        return response.json()
