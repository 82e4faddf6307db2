"""Google Compute Engine. Only api.py loads the client library, and only for a call."""
