"""Nimbus has regions, numeric ids, a token of its own, and no way to repeat a launch safely."""

from provisioner.backends.common_keys import read_common
from provisioner.backends.key import MachineTypes, Texts, keys_in
from provisioner.backends.kind import BackendKind
from provisioner.model import Place, Source
from provisioner.runtime.text.credentials import read_secret, read_url, read_variable
from provisioner.runtime.text.fields import Form

NIMBUS = "nimbus"

_REGION = Form("[a-z]+-[a-z]+[0-9]", "a region such as no-oslo1")
TYPES = MachineTypes("nimbus-type", "Types.", "gpu-1", Form(r"[\w-]+", "a type"), decides=("type",))
REGIONS = Texts(
    "nimbus-region", "Regions.", "no-oslo1", _REGION, never_empty=True, decides=("region",)
)


def _places(fields, default_places):
    names = REGIONS.read(fields) or [default_places.get(NIMBUS, "no-oslo1")]
    return [Place(NIMBUS, name) for name in names]


def _sources(fields, default_places):
    places, types = _places(fields, default_places), TYPES.read(fields)
    return [Source(place=place, types=types, **read_common(fields)) for place in places]


def _read_login(inputs, environ):
    return read_url(environ, "NIMBUS_URL"), read_secret(inputs, "nimbus-token")


def _open(wiring):
    from tests.backends.nimbus.backend import NimbusBackend

    return NimbusBackend(*wiring.settings.logins[NIMBUS])


KIND = BackendKind(
    name=NIMBUS,
    title="Nimbus",
    open=_open,
    has_regions=True,
    read_login=_read_login,
    inputs=("nimbus-token",),
    secret_inputs=("nimbus-token",),
    keys=keys_in(globals()),
    launch_keys=(TYPES,),
    read_sources=_sources,
    place_key=REGIONS,
    read_places=_places,
    read_default_place=lambda environ: read_variable(environ, "NIMBUS_REGION", _REGION),
    id_pattern="[0-9]{1,20}",
)
