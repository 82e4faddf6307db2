"""What each command does. Nothing here knows an SDK, or any back end by name."""
