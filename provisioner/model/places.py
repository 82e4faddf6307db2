"""Where machines are, and where to look for them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from provisioner.errors import Forbidden, NoLogin


@dataclass(frozen=True, order=True)
class Place:
    """A place is where machines can be listed: a region, a project, a namespace or a host."""

    backend: str
    name: str

    def __str__(self) -> str:
        return self.name


# For each back end whose default place the environment or an input names, this has that name.
DefaultPlaces = Mapping[str, str]


@dataclass(frozen=True)
class Area:
    """An area is the places to search. With everywhere, it is also all that can be listed."""

    places: tuple[Place, ...]
    everywhere: bool = False
    assumed: tuple[Place, ...] = ()  # These are among the places only by default.
    is_from_list: bool = False  # The places are those of the list that start was given.
    # Nothing says that these are in use, so the step need not have a login for them.
    guessed: tuple[Place, ...] = ()

    def is_out_of_reach(self, place: Place, error: Exception) -> bool:
        """Returns whether the place is only a guess, and this login cannot have used it."""
        # The first place is where a start with no list goes, so a denial there is a real fault.
        may_be_denied = self.is_from_list or place != self.places[0]
        is_shut = isinstance(error, NoLogin) or (isinstance(error, Forbidden) and may_be_denied)
        return is_shut and place in self.guessed

    def closed_places(
        self, errors: Mapping[Place, Exception], searched: Collection[Place]
    ) -> list[Place]:
        """Returns the places that a search may leave out without failing.

        Many organizations deny the regions that they do not use, and nothing of ours can run
        there. A denial still counts in a place that was named, or if no region answered at all.
        """
        named = set(self.places).difference(self.assumed)
        answering = {place.backend for place in searched} if self.everywhere else set()
        return [
            place
            for place, error in errors.items()
            if (isinstance(error, Forbidden) and place not in named and place.backend in answering)
            or (searched and self.is_out_of_reach(place, error))
        ]
