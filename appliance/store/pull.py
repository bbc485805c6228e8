"""Pins a name to verified bytes, or brings back the bytes that a name is pinned to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from appliance.core.errors import ApplianceError, InputError
from appliance.core.progress import ByteProgress
from appliance.gguf.companions import companion_kind
from appliance.gguf.header import read_header
from appliance.gguf.identity import families_of
from appliance.gguf.quantizer import check_buildable
from appliance.gguf.quants import files_named, files_of_quant
from appliance.store import hub
from appliance.store.build import SMOLLM2_FILES, build
from appliance.store.catalogue import Source, source_of
from appliance.store.fetch import NoLongerServed, bytes_to_fetch, check_disk, check_online, fetch
from appliance.store.hub import Listing, PublishedFile
from appliance.store.layout import downloads_of, ggufs_of
from appliance.store.lock import LOCK_PATH, Entry, Recipe, editing_lock, pin, read_lock, register_lock
from appliance.store.published_headers import PublishedHeaders
from appliance.store.remove import delete_unneeded
from appliance.store.shelf import is_intact


@dataclass(frozen=True)
class DownloadSpec:
    name: str  # ALIAS:QUANT or OWNER/REPO:QUANT
    revision: str | None = None
    file: str | None = None
    sha256: str | None = None
    update: bool = False


@dataclass(frozen=True)
class Pulled:
    name: str
    entry: Entry
    before: Entry | None = None  # where --update moved the pin


@dataclass(frozen=True)
class _Plan:
    wish: DownloadSpec
    listing: Listing | None  # the files to fetch; None when the model is in the store
    kept: Entry | None = None  # the entry, where it is settled already
    family: tuple[str, ...] = ()
    recipe: Recipe | None = None


class Puller:
    """Plans first, so that a wrong name or a full disk shows before the first byte is fetched."""

    def __init__(self, progress: ByteProgress, *, offline: bool = False, lock: Path = LOCK_PATH) -> None:
        self._progress = progress
        self._offline = offline
        self._lock_path, self._lock = lock, read_lock(lock)
        self._listing_of = cache(self._list)
        self._headers: dict[tuple[str, str], PublishedHeaders] = {}  # by repository and commit
        self._plans: list[_Plan] = []

    def want(self, wish: DownloadSpec) -> None:
        locked = self._lock.get(wish.name.casefold())
        if locked and not (wish.update and locked.repository):
            _refuse_other_wish(wish, locked)
            self._plans.append(self._plan_restoring(wish, locked))
        else:
            self._plans.append(self._plan_pinning(wish, locked))

    def check_disk(self) -> int:
        """Returns the bytes to download."""
        downloads: dict[Path, int] = {}
        builds = 0
        for plan in self._plans:
            if plan.listing:
                downloads |= bytes_to_fetch(plan.listing, self._progress)
                builds += sum(file.size for file in plan.listing.files.values()) if plan.recipe else 0
        check_disk(sum(downloads.values()) + builds)
        return sum(downloads.values())

    def pull(self) -> list[Pulled]:
        """One model that cannot be had does not keep the others from being fetched."""
        self.check_disk()
        pulled, errors = [], []
        for plan in self._plans:
            try:
                pulled.append(self._carry_out(plan))
            except ApplianceError as error:
                errors.append(error)
        if self._lock:
            register_lock(self._lock_path)
        if errors:
            raise errors[0] if len(errors) == 1 else ApplianceError("\n".join(map(str, errors)))
        return pulled

    def _list(self, repository: str, revision: str | None) -> Listing:
        check_online(self._offline, f"Pulling from {repository}")
        return hub.list_repository(repository, revision)

    def _companion_kind(self, listing: Listing, first: str) -> str | None:
        published = self._headers.setdefault((listing.repository, listing.commit), PublishedHeaders(listing))
        return companion_kind(published.headers([first])[0])

    def _plan_restoring(self, wish: DownloadSpec, entry: Entry) -> _Plan:
        if all(is_intact(file, self._progress) for file in ggufs_of(entry)):
            return _Plan(wish, None, entry)
        files = {file.name: PublishedFile(file.name, file.size, file.sha256) for file in entry.files}
        return _Plan(wish, Listing(entry.repository or "", entry.commit or "main", files), entry, recipe=entry.recipe)

    def _plan_pinning(self, wish: DownloadSpec, locked: Entry | None) -> _Plan:
        model, _, quant = wish.name.rpartition(":")
        quant = quant.casefold()
        if locked and locked.repository:
            source, recipe = Source(repository=locked.repository, family=locked.family), locked.recipe
        else:
            source = source_of(model)
            recipe = Recipe(converter=source.converter, quant=quant) if source.converter else None
        if recipe and not locked:
            check_buildable(quant)
            # Quants that are compared must come from the same weights, and these need no network.
            for sibling in self._lock.values():
                if sibling.recipe and sibling.repository == source.repository and wish == DownloadSpec(wish.name):
                    return self._plan_restoring(wish, sibling.model_copy(update={"recipe": recipe}))
        listing = self._listing_of(source.repository, wish.revision)
        published = list(listing.files)
        if recipe and recipe.converter:
            names = [files_named(published, name, source.repository)[0] for name in SMOLLM2_FILES]
        elif file := wish.file or (locked and (recipe or locked.files[0].name in published) and locked.files[0].name):
            names = files_named(published, file, source.repository)
        else:
            names = files_of_quant(published, quant, source.repository, partial(self._companion_kind, listing))
        files = {name: listing.files[name] for name in names}
        if wish.sha256:
            files[names[0]] = _as_the_user_states(files[names[0]], wish.sha256)
        return _Plan(wish, replace(listing, files=files), None, tuple(source.families), recipe)

    def _carry_out(self, plan: _Plan) -> Pulled:
        name, entry = plan.wish.name.casefold(), plan.kept
        if entry is None:
            entry = self._fetch_new(plan)
        elif plan.listing:
            self._fetch_again(name, plan.listing)
        if entry.recipe and plan.listing:
            build(entry, entry.recipe, self._progress)
        if (before := self._lock.get(name)) is None:
            return Pulled(name, pin(name, entry, self._lock_path))
        if plan.kept or (entry.commit, entry.hashes) == (before.commit, before.hashes):
            return Pulled(name, before)
        with editing_lock(self._lock_path) as entries:
            entries[name] = entry
        return Pulled(name, entry, before)

    def _fetch_new(self, plan: _Plan) -> Entry:
        assert plan.listing
        files = fetch(plan.listing, self._progress, self._offline)
        if plan.wish.sha256:
            files[0] = files[0].model_copy(update={"sha256_from": "user"})
        repository, paths = plan.listing.repository, [file.path for file in downloads_of(files)]
        if not (plan.recipe or plan.wish.file) and (kind := companion_kind([read_header(path) for path in paths])):
            delete_unneeded(set(paths))
            raise InputError(
                f"{files[0].name} in {repository} is {kind}, not a model, and was not locked. "
                f"See the models that there are: appliance fit {repository}"
            )
        family = plan.family or families_of(read_header(paths[0]), repository.partition("/")[2])
        return Entry(
            repository=repository, commit=plan.listing.commit, family=list(family), recipe=plan.recipe, files=files
        )

    def _fetch_again(self, name: str, locked: Listing) -> None:
        if not locked.repository and bytes_to_fetch(locked, self._progress):
            raise ApplianceError(
                f"{name} was added from a file on disk, which is gone or changed, and it has no repository. "
                f"Find {next(iter(locked.files))} and run: appliance add FILE --name {name}"
            )
        try:
            fetch(locked, self._progress, self._offline)
        except NoLongerServed as error:
            # Publishers squash their history. The same bytes may still be there, under a newer commit.
            now = self._listing_of(locked.repository, None)
            for file in locked.files.values():
                if (successor := now.files.get(file.name)) is None or successor.sha256 not in (None, file.sha256):
                    fate = f"replaced it (SHA256 {successor.sha256})" if successor else "deleted it"
                    raise ApplianceError(
                        f"{error} The publisher has {fate}. The lock still pins SHA256 {file.sha256}.\n"
                        f"To take what is published now: appliance pull {name} --update"
                    ) from error
            fetch(replace(locked, commit=now.commit), self._progress, self._offline)


def pull(names: Sequence[str], progress: ByteProgress, *, offline: bool = False) -> list[Pulled]:
    puller = Puller(progress, offline=offline)
    for name in names:
        puller.want(DownloadSpec(name))
    return puller.pull()


def _refuse_other_wish(wish: DownloadSpec, locked: Entry) -> None:
    names = [f"/{file.name}".casefold() for file in locked.files]
    for stated, agrees, pinned in (
        (wish.sha256, wish.sha256 == locked.hashes[0], f"SHA256 {locked.hashes[0]}"),
        (wish.file, any(name.endswith(f"/{wish.file}".casefold()) for name in names), locked.files[0].name),
        (wish.revision, (locked.commit or "").startswith(wish.revision or ""), f"commit {locked.commit}"),
    ):
        if stated and not agrees:
            raise ApplianceError(f"{wish.name} is locked to {pinned}, not {stated}. Only --update moves a pin.")


def _as_the_user_states(file: PublishedFile, sha256: str) -> PublishedFile:
    if file.sha256 not in (None, sha256):
        raise ApplianceError(
            f"The published {file.name} is not the file you mean.\n  your      SHA256 {sha256}\n"
            f"  published SHA256 {file.sha256}\nNothing was fetched. An earlier --revision may hold yours."
        )
    return replace(file, sha256=sha256)
