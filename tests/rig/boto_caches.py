"""Shares the work of botocore and moto that is the same in every session and every call.

Each step makes a session of its own, and thousands of steps would otherwise repeat that work.
"""

from functools import cache

from botocore import endpoint_provider
from botocore.client import ClientCreator
from botocore.errorfactory import ClientExceptionsFactory
from botocore.hooks import BaseEventHooks, EventAliaser
from botocore.loaders import Loader
from moto.core import responses


def _share(owner, name, key, copy=lambda result: result):
    work, results = getattr(owner, name), {}

    def once(self, *arguments, **options):
        wanted = key(*arguments, **options)
        if wanted not in results or wanted is None:
            results[wanted] = work(self, *arguments, **options)
        return copy(results[wanted])

    setattr(owner, name, once)


def install():
    _share(ClientCreator, "_load_service_model", lambda name, api_version=None: name)
    _share(ClientExceptionsFactory, "_create_client_exceptions", lambda model: model.service_name)
    # The models are read once, so equal data is the same object.
    rule_sets, make_rules = {}, endpoint_provider.RuleSet

    def rules_once(**data):
        if id(data["rules"]) not in rule_sets:
            rule_sets[id(data["rules"])] = (data, make_rules(**data))
        return rule_sets[id(data["rules"])][1]

    endpoint_provider.RuleSet = rules_once
    BaseEventHooks._verify_accept_kwargs = lambda self, handler: None
    responses.method_names_from_class = cache(responses.method_names_from_class)
    _share(ClientCreator, "_create_methods", lambda model: model.service_name, copy=dict)
    _share(EventAliaser, "_alias_event_name", lambda name: name)
    # botocore changes its model of S3 in a way that moto cannot take.
    _share(Loader, "load_data_with_path", lambda name: None if name.startswith("s3/") else name)
