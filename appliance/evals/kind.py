"""What the runner needs to know of a kind of run. Each folder's kind.py has one such value, named EVAL."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from appliance.config.battle_file import RunFile
from appliance.config.resolution import Config
from appliance.core.asking import Asking
from appliance.core.settings import Settings
from appliance.evals.common.digest import Evidence
from appliance.evals.common.result import Result, Run
from appliance.render.blocks import View

S = TypeVar("S", bound=Settings)
T = TypeVar("T")
R = TypeVar("R", bound=Result)


@dataclass(frozen=True, kw_only=True)
class Eval(Generic[S, T, R]):
    file: type[RunFile] = RunFile  # adds its own keys to the battle file
    configure: Callable[..., Config]  # from a RunInput, and the command's own options
    settings: type[S]
    check: Callable[[S], object] = lambda settings: None  # refuses what cannot be judged, before any download
    jurors: Callable[[S], Mapping[tuple[str, str], list[str]]] = lambda settings: {}  # by pair, for the dry run
    first_stage: Callable[[S], S | None] = lambda settings: None  # of a run that may go on for more
    extend: Callable[[S, R], S] = lambda settings, earlier: settings  # with what it takes from the run of `--from`
    method: Callable[[S], Asking[T]]
    revision: int = 1  # raise it when what is asked changes, so that the leaderboard pools only what is alike
    resumes: bool = True  # whether the same command goes on with an unfinished run
    outcome: type[T]  # what the method returns. The record stores it, so a later method never rewrites a finished run
    result: Callable[[Run[S], T], R]
    view: Callable[[R], View]
    evidence: Callable[[Run[S], R], Iterable[Evidence]] = lambda run, result: ()  # for the leaderboard
