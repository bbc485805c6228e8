"""Refuses two names for one model. llama-server, for one, serves its file under any name that it is asked for."""

from urllib.parse import urlsplit

from appliance.core.calls import Reply
from appliance.core.errors import InputError
from appliance.core.models import Endpoint, Model


class ServedModels:
    def __init__(self) -> None:
        self._first: dict[tuple[object, ...], tuple[str, str]] = {}  # its name in the run, and the id that it asks for

    def add(self, model: Model, check: Reply) -> None:
        """Two entries with one `model` are meant to be the same, as when settings are compared."""
        endpoint, served = model.source, check.details.served_by
        if not isinstance(endpoint, Endpoint) or not served:
            return
        url = urlsplit(endpoint.base_url)
        server = "" if endpoint.on_this_machine else endpoint.host, url.port, url.path.removesuffix("/v1")
        what = check.details.digest or served
        other, other_id = self._first.setdefault((*server, what), (model.name, endpoint.model))
        if other_id != endpoint.model:
            raise InputError(
                f"{' and '.join(sorted([other, model.name]))} are one model: {endpoint.base_url} serves {served} for "
                "both. Start a server for each file, and give each its `base_url`. To compare settings of one model, "
                "give both the same `model`, and each a `name`."
            )
