"""The steps that the commands share, such as searching a place and ending machines."""
