"""Downloads and locks new models, and restores the files of locked ones."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from appliance.core.errors import ApplianceError, InputError
from appliance.core.progress import ByteProgress
from appliance.core.wording import size_text
from appliance.gguf.header import read_header
from appliance.gguf.identity import companion_kind, families_of
from appliance.gguf.quantizer import check_buildable
from appliance.gguf.quants import files_named, files_of_quant, is_named_as_companion, quant_of
from appliance.store.build import SMOLLM2_FILES, build
from appliance.store.catalogue import Source, source_of
from appliance.store.describe import ModelList, describe
from appliance.store.download import NoLongerServed, bytes_to_fetch, fetch
from appliance.store.home import check_disk
from appliance.store.hub import Listing, PublishedFile, check_online, list_repository
from appliance.store.layout import downloads_of, ggufs_of
from appliance.store.lock import LOCK_PATH, Entry, Recipe, editing_lock, pin, read_lock, register_lock
from appliance.store.published_headers import PublishedHeaders
from appliance.store.remove import delete_unneeded


@dataclass(frozen=True)
class DownloadSpec:
    name: str  # ALIAS:QUANT or OWNER/REPO:QUANT
    revision: str | None = None
    file: str | None = None
    sha256: str | None = None
    update: bool = False


@dataclass(frozen=True)
class Pulled(ModelList):
    changes: list[str]  # describes each entry that --update replaced


@dataclass(frozen=True)
class _Plan:
    spec: DownloadSpec
    listing: Listing | None  # the files to fetch; None when the model is in the store
    kept: Entry | None = None  # None when the entry has to be made from the downloaded files
    family: tuple[str, ...] = ()
    recipe: Recipe | None = None


class Puller:
    """Plans all downloads when it is created, so a wrong name or a full disk shows before anything is downloaded."""

    def __init__(
        self, specs: Iterable[DownloadSpec], progress: ByteProgress, *, offline: bool = False, lock: Path = LOCK_PATH
    ) -> None:
        self._progress = progress
        self._offline = offline
        self._lock_path, self._lock = lock, read_lock(lock)
        self._published = cache(self._ask_hub)
        self._plans = [self._plan(spec) for spec in specs]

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

    def pull(self) -> Pulled:
        """If one model fails, the others are still fetched before the error is raised."""
        self.check_disk()
        entries, errors = {}, []
        for plan in self._plans:
            name = plan.spec.name.casefold()
            try:
                entries[name] = self._execute(name, plan)
            except ApplianceError as error:
                errors.append(error)
        if self._lock:
            register_lock(self._lock_path)
        if errors:
            raise errors[0] if len(errors) == 1 else ApplianceError("\n".join(map(str, errors)))
        moved = [name for name, entry in entries.items() if self._lock.get(name, entry) != entry]
        changes = [_pin_change(name, self._lock[name], entries[name]) for name in moved]
        return Pulled([describe(name, entry) for name, entry in entries.items()], changes)

    def _ask_hub(self, repository: str, revision: str | None) -> PublishedHeaders:
        check_online(self._offline, f"Pulling from {repository}")
        return PublishedHeaders(list_repository(repository, revision))

    def _plan(self, spec: DownloadSpec) -> _Plan:
        locked = self._lock.get(spec.name.casefold())
        if locked and not (spec.update and locked.repository):
            _check_matches_lock(spec, locked)
            return self._plan_restore(spec, locked)
        return self._plan_new(spec, locked)

    def _plan_restore(self, spec: DownloadSpec, entry: Entry) -> _Plan:
        if all(file.is_intact(self._progress) for file in ggufs_of(entry)):
            return _Plan(spec, None, entry)
        files = {file.name: PublishedFile(file.name, file.size, file.sha256) for file in entry.files}
        return _Plan(spec, Listing(entry.repository or "", entry.commit or "main", files), entry, recipe=entry.recipe)

    def _plan_new(self, spec: DownloadSpec, locked: Entry | None) -> _Plan:
        model, _, quant = spec.name.rpartition(":")
        quant = quant.casefold()
        if locked and locked.repository:
            source, recipe = Source(repository=locked.repository, family=locked.family), locked.recipe
        else:
            source = source_of(model)
            recipe = Recipe(converter=source.converter, quant=quant) if source.converter else None
        if recipe and not locked:
            check_buildable(quant)
            # Reuse another quant's source files: quants must share their weights, and this needs no network.
            for other in self._lock.values():
                if other.recipe and other.repository == source.repository and spec == DownloadSpec(spec.name):
                    return self._plan_restore(spec, other.model_copy(update={"recipe": recipe}))
        remote = self._published(source.repository, spec.revision)
        listing, published, repo = remote.listing, list(remote.listing.files), source.repository
        if recipe and recipe.converter:
            names = [files_named(published, name, repo)[0] for name in SMOLLM2_FILES]
        elif file := spec.file or (locked and (recipe or locked.files[0].name in published) and locked.files[0].name):
            names = files_named(published, file, repo)
        else:
            names = files_of_quant(published, quant, repo, lambda first: companion_kind(remote.headers([first])[0]))
        files = {name: listing.files[name] for name in names}
        if spec.sha256:
            files[names[0]] = _with_stated_hash(files[names[0]], spec.sha256)
        return _Plan(spec, replace(listing, files=files), None, tuple(source.families), recipe)

    def _execute(self, name: str, plan: _Plan) -> Entry:
        if (entry := plan.kept) is None:
            entry = self._fetch_new(plan)
        elif plan.listing:
            self._fetch_again(name, plan.listing)
        if entry.recipe and plan.listing:
            build(entry, entry.recipe, self._progress)
        if (before := self._lock.get(name)) is None:
            return pin(name, entry, self._lock_path)
        if plan.kept or (entry.commit, entry.hashes) == (before.commit, before.hashes):
            return before
        with editing_lock(self._lock_path) as entries:
            entries[name] = entry
        return entry

    def _fetch_new(self, plan: _Plan) -> Entry:
        assert plan.listing
        files = fetch(plan.listing, self._progress, self._offline)
        if plan.spec.sha256:
            files[0] = files[0].model_copy(update={"sha256_from": "user"})
        repository, paths = plan.listing.repository, [file.path for file in downloads_of(files)]
        if not (plan.recipe or plan.spec.file) and (kind := companion_kind([read_header(path) for path in paths])):
            delete_unneeded(set(paths), self._lock_path)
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
            now = self._published(locked.repository, None).listing
            for file in locked.files.values():
                if (successor := now.files.get(file.name)) is None or successor.sha256 not in (None, file.sha256):
                    fate = f"replaced it (SHA256 {successor.sha256})" if successor else "deleted it"
                    raise ApplianceError(
                        f"{error} The publisher has {fate}. The lock still pins SHA256 {file.sha256}.\n"
                        f"To take what is published now: appliance pull {name} --update"
                    ) from error
            fetch(replace(locked, commit=now.commit), self._progress, self._offline)


def names_to_pull(model: str | None, quants: Sequence[str], file: str | None) -> list[str]:
    """Returns the lock names of one model's quants, or without a model every name in the lock."""
    if model is None:
        return list(read_lock())
    model = model.strip().removeprefix("https://").removeprefix("huggingface.co/").removeprefix("hf.co/").rstrip("/")
    if quants:
        return list(dict.fromkeys(f"{model}:{quant.strip().casefold()}" for quant in quants))
    if ":" in model or model.casefold() in read_lock():
        return [model]
    if file:
        quant = None if is_named_as_companion(file) else quant_of(file)
        return [f"{model}:{quant or Path(file).stem}"]
    source_of(model)  # if the name is unknown too, that is the more useful error
    raise InputError(f"Say which quant: appliance pull {model} --quant q4_k_m")


def _pin_change(name: str, before: Entry, after: Entry) -> str:
    lines = [f"{name} moved from commit {before.commit} to {after.commit}."]
    if before.hashes == after.hashes:
        return f"{lines[0]} The bytes are the same."
    for sign, entry, other in (("-", before, after), ("+", after, before)):
        changed = [file for file in entry.files if file.sha256 not in other.hashes]
        lines += [f"  {sign} {file.sha256}  {file.name} ({size_text(file.size)})" for file in changed]
    return "\n".join(lines)


def _check_matches_lock(spec: DownloadSpec, locked: Entry) -> None:
    names = [f"/{file.name}".casefold() for file in locked.files]
    for stated, agrees, pinned in (
        (spec.sha256, spec.sha256 == locked.hashes[0], f"SHA256 {locked.hashes[0]}"),
        (spec.file, any(name.endswith(f"/{spec.file}".casefold()) for name in names), locked.files[0].name),
        (spec.revision, (locked.commit or "").startswith(spec.revision or ""), f"commit {locked.commit}"),
    ):
        if stated and not agrees:
            raise ApplianceError(f"{spec.name} is locked to {pinned}, not {stated}. Only --update moves a pin.")


def _with_stated_hash(file: PublishedFile, sha256: str) -> PublishedFile:
    if file.sha256 not in (None, sha256):
        raise ApplianceError(
            f"The published {file.name} is not the file you mean.\n  your      SHA256 {sha256}\n"
            f"  published SHA256 {file.sha256}\nNothing was fetched. An earlier --revision may hold yours."
        )
    return replace(file, sha256=sha256)
