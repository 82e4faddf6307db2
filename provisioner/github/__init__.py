"""GitHub's REST API: the calls that registering and removing runners need."""
