"""Shares between boto3 sessions the work that is the same in all of them.

Each step makes a session of its own, and thousands of steps would otherwise repeat that work.
"""

from botocore.client import ClientCreator
from botocore.hooks import EventAliaser
from botocore.loaders import Loader


def _share(owner, name, key, copy=lambda result: result):
    work, results = getattr(owner, name), {}

    def once(self, *arguments, **options):
        wanted = key(*arguments, **options)
        if wanted not in results:
            results[wanted] = work(self, *arguments, **options)
        return copy(results[wanted])

    setattr(owner, name, once)


def install():
    _share(ClientCreator, "_create_methods", lambda model: model.service_name, copy=dict)
    _share(EventAliaser, "_alias_event_name", lambda name: name)
    _share(Loader, "load_data_with_path", lambda name: name)
