"""Reads 'k8s-pod', and lays it over our own pod."""

import json
import re
from typing import Any

from provisioner.backends.common_keys import GPU
from provisioner.backends.key import Document
from provisioner.backends.kubernetes.source import RESOURCES, Json
from provisioner.runtime.text.fields import Fields, truth_of
from provisioner.runtime.text.tree import Tree, UnquotedText

CONTAINER = "job"
# The API takes only text in these, even where it looks like a number or a truth value.
_ALWAYS_TEXT = {
    *("value", "values", "name", "args", "command", "labels", "annotations"),
    *("nodeSelector", "matchLabels", "volumeAttributes"),
}
_OF_THE_POD = {
    "activeDeadlineSeconds": "Use 'max-lifetime'",
    "restartPolicy": "Remove it, since a pod runs once",
}
_OF_THE_CONTAINER = {
    "image": "Use 'k8s-image'. Put a helper in initContainers, with 'restartPolicy: Always'",
    **dict.fromkeys(("command", "args"), "Use 'pre-runner-script'"),
    **dict.fromkeys(("restartPolicy", "restartPolicyRules"), "Remove it, since a pod runs once"),
}
_OUR_MARK = re.compile(r"provisioner(/.*)?")


class PodOverlay(Document):
    def read(self, fields: Fields) -> str:
        """Returns the pod's metadata and spec as JSON. Its one container is ours."""
        if (tree := fields.tree(self.name)) is None:
            return "{}"
        pod = self._mapping(fields, typed(tree), "")
        if not pod.keys() & {"spec", "metadata"}:
            pod = {"spec": pod}
        for key in pod.keys() - {"apiVersion", "kind", "metadata", "spec"}:
            raise fields.error(
                self.name, f"has {key!r} beside 'spec' or 'metadata'", "Move it into 'spec'"
            )
        spec = self._mapping(fields, pod.get("spec"), "spec")
        self._refuse(fields, spec, _OF_THE_POD)
        spec["containers"] = [self._container(fields, spec.get("containers") or [{}])]
        affinity = self._mapping(fields, spec.get("affinity"), "affinity")
        nodes = self._mapping(fields, affinity.get("nodeAffinity"), "nodeAffinity")
        self._mapping(fields, spec.get("nodeSelector"), "nodeSelector")
        required = nodes.get("requiredDuringSchedulingIgnoredDuringExecution")
        for term in self._mapping(fields, required, "node affinity").get("nodeSelectorTerms") or []:
            self._mapping(fields, term, "nodeSelectorTerms")
        return json.dumps({"metadata": self._metadata(fields, pod.get("metadata")), "spec": spec})

    def _metadata(self, fields: Fields, given: object) -> Json:
        metadata = self._mapping(fields, given, "metadata")
        for key in metadata.keys() - {"labels", "annotations", "name"}:
            raise fields.error(
                self.name, f"sets {key!r} of the metadata", "Give only labels and annotations"
            )
        marks = {
            key: self._mapping(fields, metadata.get(key), key) for key in ("labels", "annotations")
        }
        for name in filter(_OUR_MARK.fullmatch, [*marks["labels"], *marks["annotations"]]):
            raise fields.error(
                self.name, f"sets {name!r}, which is a part of the lease", "Remove it"
            )
        return marks

    def _container(self, fields: Fields, containers: object) -> Json:
        first, *others = containers if isinstance(containers, list) else [containers]
        if others:  # Another would keep the pod and its GPUs after the job.
            remedy = "Put a helper in initContainers, with 'restartPolicy: Always'"
            raise fields.error(self.name, "has more than one container", remedy)
        container = self._mapping(fields, first, "containers")
        self._refuse(fields, container, _OF_THE_CONTAINER)
        resources = self._mapping(fields, container.get("resources"), "resources")
        for side in ("requests", "limits"):
            asked = self._mapping(fields, resources.get(side), side)
            for name in asked.keys() & RESOURCES.values() if GPU.read(fields) else ():
                raise fields.error(self.name, f"asks for {name}, as 'gpu' does", "Remove it here")
        return container | {"name": CONTAINER}

    def _refuse(self, fields: Fields, given: Json, remedies: dict[str, str]) -> None:
        for key in given.keys() & remedies.keys():
            raise fields.error(self.name, f"sets {key!r}, which is ours to set", remedies[key])

    def _mapping(self, fields: Fields, value: object, part: str) -> Json:
        if value is None or isinstance(value, dict):
            return value or {}
        # The value stays out of the message, since it can hold a secret.
        problem = f"has {part} that is not a mapping" if part else "is not a mapping"
        raise fields.error(
            self.name, problem, f"Write a pod spec, such as {json.dumps(self.example)}"
        )


def typed(tree: Tree, *, is_text: bool = False, has_numbers: bool = True) -> Any:
    """Turns text that had no quotes back into numbers and truth values, and drops empty keys."""
    if isinstance(tree, dict):
        return {
            key: typed(value, is_text=is_text or key in _ALWAYS_TEXT, has_numbers=has_numbers)
            for key, value in tree.items()
            if value is not None
        }
    if isinstance(tree, list):
        return [typed(item, is_text=is_text, has_numbers=has_numbers) for item in tree]
    if is_text or not isinstance(tree, UnquotedText):
        return tree
    if has_numbers and re.fullmatch("0o?[0-7]{1,18}", tree):  # A file's mode is written so.
        return int(tree, 8)
    if has_numbers and re.fullmatch("-?[0-9]{1,18}", tree):
        return int(tree)
    return tree if (truth := truth_of(tree)) is None else truth


def laid_over(ours: Any, theirs: Any, key: str = "") -> Any:
    """Merges mappings by key, and lists by the names of their items. Theirs wins."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours | {name: laid_over(ours.get(name), theirs[name], name) for name in theirs}
    if not (isinstance(ours, list) and isinstance(theirs, list)):
        return theirs
    if key == "containers":
        return [laid_over(ours[0], theirs[0])]
    by = "mountPath" if key == "volumeMounts" else "name"
    replaced = [item[by] for item in theirs if isinstance(item, dict) and by in item]
    kept = [item for item in ours if not isinstance(item, dict) or item.get(by) not in replaced]
    return kept + theirs
