"""A made-up cloud, which proves that a new back end needs only its folder and one line."""
