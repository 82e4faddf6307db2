"""Loaded as a plugin, this does what one more line in the table of back ends would do."""

from provisioner.backends import KINDS
from tests.backends.nimbus.declaration import KIND

KINDS[KIND.name] = KIND
