"""Pins a name to verified bytes, or brings back the bytes that a name is pinned to."""

from dataclasses import replace

from appliance.store.build import build, is_intact
from appliance.store.catalogue import Source, source_of
from appliance.store.convert import SOURCE_FILES
from appliance.store.fetch import check_online, fetch
from appliance.store.header import read_header
from appliance.store.hub import Listing, PublishedFile, list_repository
from appliance.store.identity import families_of
from appliance.store.layout import downloads_of, ggufs_of
from appliance.store.lock import Entry, Recipe, editing_lock, read_lock
from appliance.store.progress import Progress
from appliance.store.quantizer import check_buildable
from appliance.store.quants import files_of_quant, whole_model


def pull(name: str, progress: Progress, *, offline: bool = False) -> Entry:
    """`name` is ALIAS:QUANT or OWNER/REPO:QUANT. A name that is locked stays as it is locked."""
    if entry := read_lock().get(name.casefold()):
        _restore(entry, progress, offline)
        return entry
    model, _, quant = name.rpartition(":")
    entry = _pin(source_of(model), quant.casefold(), progress, offline)
    with editing_lock() as entries:
        return entries.setdefault(name.casefold(), entry)


def _restore(entry: Entry, progress: Progress, offline: bool) -> None:
    if all(is_intact(file, progress) for file in ggufs_of(entry)):
        return
    files = {file.name: PublishedFile(file.name, file.size, file.sha256) for file in entry.files}
    fetch(Listing(entry.repository, entry.commit, files), progress, offline)
    if entry.recipe:
        build(entry, entry.recipe, progress)


def _pin(source: Source, quant: str, progress: Progress, offline: bool) -> Entry:
    recipe = None
    if source.converter:
        check_buildable(quant)
        recipe = Recipe(converter=source.converter, quant=quant)
        # Quants that are compared must come from the same weights, and these need no network.
        for sibling in read_lock().values():
            if sibling.recipe and sibling.repository == source.repository:
                entry = sibling.model_copy(update={"recipe": recipe})
                _restore(entry, progress, offline)
                return entry
    check_online(offline, f"{source.repository}:{quant}")
    listing = list_repository(source.repository)
    published = list(listing.files)
    if recipe:
        names = [whole_model(published, name, source.repository)[0] for name in SOURCE_FILES]
    else:
        names = files_of_quant(published, quant, source.repository)
    files = fetch(replace(listing, files={name: listing.files[name] for name in names}), progress, offline)
    family = source.family
    if not recipe:
        header, *_ = [read_header(file.path) for file in downloads_of(files)]
        family = family or list(families_of(header, source.repository.partition("/")[2]))
    entry = Entry(repository=source.repository, commit=listing.commit, family=family, recipe=recipe, files=files)
    if recipe:
        build(entry, recipe, progress)
    return entry
