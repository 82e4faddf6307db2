"""Serve's inputs, and the file of entries that it follows while it runs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from provisioner.app.prepare import Process, connect, is_dry_run, need_a_token, read_remote
from provisioner.errors import ProvisionerError, Transient
from provisioner.github.transport import ONE_TRY
from provisioner.inputs import list_file
from provisioner.inputs.account import read_default_places
from provisioner.inputs.event import triggering_run
from provisioner.inputs.serving import read_serving, with_defaults
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.serve import outlasting_outages, serve
from provisioner.lifecycle.supply.caches import refuse_without_the_means
from provisioner.lifecycle.supply.user_data import validate
from provisioner.model import Request, ServeOptions
from provisioner.runtime.text.fields import Fields

_DOUBT_A_401_FOR_S = 60


class Serving:
    def __init__(self, inputs: Fields, process: Process) -> None:
        """Reads the inputs, and raises if one is wrong."""
        self._process = process
        self.context: Context = connect(inputs := with_defaults(inputs), process)
        read = partial(
            list_file.with_the_list_read,
            inputs,
            process.environ,
            self.context.settings,
            partial(read_remote, self.context),
        )
        self.is_dry_run = is_dry_run(inputs)
        if not self.is_dry_run:
            self.context.github.doubt_rejections(_DOUBT_A_401_FOR_S)
        self._inputs = read() if self.is_dry_run else outlasting_outages(self.context, read)
        self.options = self._options_of(self._inputs)
        self._newest_text = self.last_good_list
        if not self.is_dry_run:
            need_a_token(self.context)

    @property
    def last_good_list(self) -> object:
        return self._inputs.values["runs-on-list"]

    def run(self) -> None:
        serve(self.context, self.options, self._new_entries)

    def _options_of(self, inputs: Fields) -> ServeOptions:
        process = self._process
        default_places = read_default_places(process.environ, process.bad_settings)
        options = read_serving(inputs, self.context.settings.run, default_places, process.log.warn)
        return replace(options, woken_by=triggering_run(process.environ))

    def _new_entries(self) -> Sequence[Request] | None:
        context, good = self.context, self.last_good_list
        if not isinstance(good, list_file.FileText) or not good.path:
            return None
        read = partial(context.github.runs.read_file, retries=ONE_TRY)
        try:
            text = list_file.read_again(good, self._process.environ, context.settings, read)
            if text == self._newest_text:
                return None
            self._newest_text, inputs = text, list_file.with_list(self._inputs, text)
            entries = self._options_of(inputs).entries
            validate(context, entries)
            refuse_without_the_means(context, entries)
        except Transient:
            return None
        except ProvisionerError as error:
            context.log.warn(f"Serve goes on with the entries that it last read. {error}")
            return None
        self._inputs = inputs
        context.log.info(f"{good.path} has changed, and its entries are served from now on.")
        return entries
