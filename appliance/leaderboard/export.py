"""Writes the leaderboard's files into a folder."""

from pathlib import Path

from appliance.core.errors import InputError
from appliance.core.files import replacing
from appliance.leaderboard.site import DOCUMENT, Site


def export_site(site: Site, out: Path) -> None:
    if not (out / DOCUMENT).exists() and (taken := [name for name in site.files if (out / name).exists()]):
        raise InputError(
            f"{out} holds a {taken[0]} that is from no export, and is never overwritten. Choose another --out."
        )
    (out / "models").mkdir(parents=True, exist_ok=True)
    # The document comes first, because it marks the folder as an export.
    for name in sorted(site.files, key=lambda name: name != DOCUMENT):
        with replacing(out / name) as scratch:
            scratch.write_bytes(site.files[name]())
    # The page of a model whose runs were deleted must not be published on.
    for page in out.glob(f"models/{'[0-9a-f]' * 16}.html"):
        if str(page.relative_to(out)) not in site.files:
            page.unlink()
