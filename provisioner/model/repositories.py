"""Which repositories one serve or one reap covers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Repositories:
    owner: str
    names: tuple[str, ...] = ()  # Each is owner/name in lower case. With none, all are meant.

    def has(self, repository: str) -> bool:
        return repository.lower() in self.names if self.names else self.has_the_owner_of(repository)

    def has_the_owner_of(self, repository: str) -> bool:
        return repository.partition("/")[0].lower() == self.owner.lower()
