"""The offers command, which shows what a GPU would cost before anyone asks for it."""

from dataclasses import replace
from typing import Any

import click

from provisioner.app import prepare
from provisioner.app.cli import flags
from provisioner.app.cli.invocation import invoked
from provisioner.app.offer_tables import describe_quote, offers_text
from provisioner.backends import KINDS
from provisioner.backends.common_keys import GPU, NEED_KEYS
from provisioner.backends.ec2.source import EC2
from provisioner.backends.gce.source import GCE
from provisioner.errors import InputError, ProvisionerError
from provisioner.inputs.account import read_default_places
from provisioner.inputs.bad_settings import BadSettings
from provisioner.inputs.order import read_order
from provisioner.inputs.selectors import read_area
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.quotes import cheapest_first
from provisioner.lifecycle.search import places_in
from provisioner.model import DefaultPlaces, Source
from provisioner.runtime.text.fields import Fields

_GOOGLES_FLAGS = ("gcp-project", "gcp-zone")


@click.command()
@flags.gpu
@click.option("--min-gpu-memory", metavar="GB", help="Any NVIDIA GPU with this much, or more.")
@click.option("--min-cpus", metavar="NUMBER", help="The fewest vCPUs.")
@click.option("--min-memory", metavar="GB", help="The least memory.")
@click.option("--gcp-project", metavar="ID", help="Compute Engine; with --region, both clouds.")
@click.option("--gcp-zone", metavar="ZONE", help="One, or a comma-separated list.")
@flags.shared()
def offers(**options: Any) -> None:
    """Show the machines that have a GPU, cheapest first.

    \b
    Examples:
      provisioner offers --gpu H100:2 --region all
      provisioner offers --min-gpu-memory 24 --min-cpus 16 --json
      provisioner offers -f .github/runners.yml
    """
    with invoked(options) as call:
        context, inputs = prepare.connect_and_read(call.inputs, call.process, any_repository=True)
        default_places = read_default_places(call.process.environ, call.process.bad_settings)
        with call.working():
            read = _sources_of_the_list if "runs-on-list" in inputs else _sources_of_the_flags
            sources = read(context, inputs, default_places)
            with context.log.muted():
                found = context.interrupt.run("Offers", lambda: cheapest_first(context, sources))
        data = {"offers": list(map(describe_quote, found.quotes)), "notes": found.notes}
        call.show(data, offers_text(found))
        if not found.quotes:
            raise ProvisionerError("No offer was found.", "The notes say why.")


def _sources_of_the_list(
    context: Context, inputs: Fields, default_places: DefaultPlaces
) -> dict[Source, int]:
    for key in (*NEED_KEYS, *_GOOGLES_FLAGS):
        if key in inputs and key != "gpu":
            raise InputError(f"--{key} has no effect beside a list.", "Put it in the entries.")
    order = read_order(inputs, context.settings.run, default_places, context.log.warn)
    return {source: request.count for request in order.requests for source in request.sources}


def _sources_of_the_flags(
    context: Context, inputs: Fields, default_places: DefaultPlaces
) -> dict[Source, int]:
    if GPU.read(inputs) is None:
        raise InputError("No GPU is named.", "Give --gpu, --min-gpu-memory or --file.")
    given = {key: inputs.values.get(key) for key in (*NEED_KEYS, *_GOOGLES_FLAGS)}
    need = Fields(inputs.where, given | {"gcp-spot": "true", "gcp-flex-start": "true"})
    is_for_google = any(key in inputs for key in _GOOGLES_FLAGS)
    sources = KINDS[GCE].read_sources(need, default_places) if is_for_google else []
    if "aws-region" in inputs or not is_for_google:
        [source] = KINDS[EC2].read_sources(need, default_places)
        places, problems = places_in(context, read_area(inputs, default_places, BadSettings()))
        for problem in problems:
            context.log.warn(problem)
        sources += [replace(source, place=place) for place in places]
    return {replace(source, is_only_priced=True): 1 for source in sources}
