"""Where machines are, and where to look for them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from provisioner.errors import Forbidden


@dataclass(frozen=True, order=True)
class Place:
    """A place is where machines can be listed: an EC2 region, a Google project or an SSH host."""

    backend: str
    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class DefaultPlaces:
    """Machines go to these places when neither their entry nor the inputs name one."""

    region: str = "us-east-1"
    project: str = ""
    region_is_assumed: bool = False  # The environment names no region either.


@dataclass(frozen=True)
class Area:
    """An area is the places to search. With everywhere, it is also all that can be listed."""

    places: tuple[Place, ...]
    everywhere: bool = False
    assumed: tuple[Place, ...] = ()  # These are among the places only by default.
    is_from_list: bool = False  # The places are those of the list that start was given.

    def closed_places(
        self, errors: Mapping[Place, Exception], searched: Collection[Place]
    ) -> list[Place]:
        """The places that a search of everywhere may leave out without failing.

        Many organizations deny the regions that they do not use, and nothing of ours can run
        there. A denial still counts in a place that was named, or if no region answered at all.
        """
        named = set(self.places).difference(self.assumed)
        answering = {place.backend for place in searched} if self.everywhere else set()
        return [
            place
            for place, error in errors.items()
            if isinstance(error, Forbidden) and place not in named and place.backend in answering
        ]
