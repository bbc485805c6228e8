"""The keys and files that the user allows to go to other hosts. Kept in the store, so that no project can add any."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tomli_w

from appliance.core.documents import TomlTable, read_table
from appliance.core.files import exclusive_lock, write_atomically
from appliance.store.home import home


@dataclass(frozen=True, order=True)
class Transfer:
    kind: Literal["key", "file"]
    what: str  # an environment variable, or the real path of a file or a folder
    to: str  # SCHEME://HOST[:PORT]

    def __str__(self) -> str:
        what = f"the key in {self.what}" if self.kind == "key" else self.what
        return f"{what} goes to {self.to}"


class _Approval(TomlTable):
    kind: Literal["key", "file"]
    what: str
    to: str


class _ApprovalFile(TomlTable):
    approved: list[_Approval] = []  # noqa: RUF012  (pydantic copies it)


def _path() -> Path:
    return home() / "approved.toml"


def approved() -> set[Transfer]:
    listed = read_table(_ApprovalFile, _path()).approved if _path().exists() else []
    return {Transfer(each.kind, each.what, each.to) for each in listed}


def change_approvals(add: Iterable[Transfer] = (), remove: Iterable[Transfer] = ()) -> None:
    home().mkdir(parents=True, exist_ok=True)
    with exclusive_lock(home()):
        kept = sorted(approved().union(add).difference(remove))
        write_atomically(_path(), tomli_w.dumps({"approved": [vars(each) for each in kept]}))
