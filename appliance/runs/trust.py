"""Keys and private files leave this machine only with their owner's word, since a battle file may be a stranger's."""

import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from appliance.backends.api.providers import PROVIDERS
from appliance.config.model_table import KEY_VARIABLE
from appliance.config.resolution import ResolvedConfig
from appliance.core.documents import path_from
from appliance.core.errors import InputError
from appliance.core.models import Endpoint, Model, is_this_machine
from appliance.core.progress import Progress
from appliance.core.settings import Settings
from appliance.core.wording import printable
from appliance.store.approvals import Transfer, approved, change_approvals

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def origin_of(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.casefold().removesuffix(_DEFAULT_PORTS.get(parts.scheme, ''))}"


def named_transfers(keys: Iterable[tuple[str, str]], files: Iterable[tuple[str, str]]) -> list[Transfer]:
    def host(url: str) -> str:
        if not re.fullmatch(r"(https?|rpc)://([\w.-]+|\[[\w:.]+\])(:\d+)?(/.*)?", url, re.IGNORECASE):
            raise InputError("Name the other machine by a URL, such as https://api.example.com or rpc://attic:50052.")
        return origin_of(url)

    if not all(re.fullmatch(KEY_VARIABLE, variable) for variable, _ in keys):
        raise InputError("--key takes the name of the variable, such as MY_KEY, and never the key itself.")
    return [
        *(Transfer("key", variable, host(url)) for variable, url in keys),
        *(Transfer("file", str(path_from(Path(), path).resolve()), host(url)) for path, url in files),
    ]


def check_trust(settings: Settings, progress: Progress, resolved: ResolvedConfig | None = None) -> None:
    """For a resumed run only keys count: it has its texts in the record, and knows files by their hash."""
    if not (unapproved := [each for each, is_allowed in transfers_of(settings, resolved).items() if not is_allowed]):
        return
    listing = printable("".join(f"\n  {each}" for each in unapproved))
    if progress.confirm(f"In this run:{listing}\nAllow that, now and from now on?"):
        change_approvals(add=unapproved)
        return
    command = shlex.join(["appliance", "trust", *(part for t in unapproved for part in (f"--{t.kind}", t.what, t.to))])
    raise InputError(
        f"Nothing was sent, because you have not approved this:{listing}\nTo approve it, run:\n  {command}"
    )


def transfers_of(settings: Settings, resolved: ResolvedConfig | None) -> dict[Transfer, bool]:
    """The keys and files that would go to other machines, with whether each is allowed."""
    own_keys = {Transfer("key", p.key_env, origin_of(p.base_url)) for p in PROVIDERS.values() if p.key_env}
    found = [
        Transfer("key", model.source.api_key_env, to)
        for model in settings.models
        if isinstance(model.source, Endpoint) and model.source.api_key_env
        for to in machines_of(model)
    ]
    if resolved and (file := resolved.config.path):
        texts = _outside(file.parent, resolved.config.inputs)
        for model in settings.models:
            # What one model reads reaches the others through its answers, so every machine gets every text.
            # A local model's weights go to its rpc-servers.
            weights = _outside(file.parent, resolved.located[model.name].paths[:1]) if model.is_local else []
            found += [Transfer("file", str(path), to) for to in machines_of(model) for path in (*texts, *weights)]
    allowed = own_keys | approved() if found else set()
    return {each: each in allowed for each in found}


def machines_of(model: Model) -> Iterator[str]:
    """The other machines that it runs on."""
    source = model.source
    urls = [source.base_url] if isinstance(source, Endpoint) else [f"rpc://{server}" for server in source.runtime.rpc]
    return (origin_of(url) for url in urls if not is_this_machine(urlsplit(url).hostname or ""))


def _outside(folder: Path, paths: Iterable[Path]) -> list[Path]:
    """Links are followed. Hidden files count as outside, because a battle file may lie in the home folder."""
    folder = folder.resolve()

    def is_inside(path: Path) -> bool:
        return path.is_relative_to(folder) and not any(part.startswith(".") for part in path.relative_to(folder).parts)

    outside = {path for path in map(Path.resolve, paths) if not is_inside(path)}
    return sorted(path for path in outside if outside.isdisjoint(path.parents))
