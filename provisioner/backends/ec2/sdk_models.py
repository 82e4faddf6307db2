"""Loads botocore's models of AWS's services more quickly, since each launch waits for that."""

import gzip
import json
from functools import cache
from pathlib import Path
from typing import Any

from botocore.loaders import JSONFileLoader, Loader


class ModelLoader(Loader):
    def __init__(self, search_paths: list[str]) -> None:
        super().__init__(search_paths, _FileLoader(), include_default_search_paths=False)
        self._asked_for: set[str] = set()

    def load_service_model(
        self, service_name: str, type_name: str, api_version: str | None = None
    ) -> Any:
        self._asked_for.add(service_name)
        return super().load_service_model(service_name, type_name, api_version)

    def list_available_services(self, type_name: str) -> list[str]:
        """botocore would read the folders of over 400 services, only to check one name."""
        return sorted(self._asked_for)


class _FileLoader(JSONFileLoader):
    """This reads AWS's large models into plain dicts, which is quicker than botocore's way."""

    def load_file(self, file_path: str) -> Any:
        paths = (Path(file_path + ending) for ending in (".json", ".json.gz"))
        return next((_model(path) for path in paths if path.is_file()), None)


@cache
def _model(path: Path) -> Any:
    data = path.read_bytes()
    return json.loads(gzip.decompress(data) if path.suffix == ".gz" else data)
