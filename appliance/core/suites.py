"""The settings of the runs that are not battles: grading, arena, vision, ping and a cycle of monitoring."""

from dataclasses import dataclass
from typing import ClassVar

from appliance.core.calls import Image
from appliance.core.models import Model
from appliance.core.settings import PROMPT_TOKENS, Settings

LARGEST_PANEL = 5
_CHARACTERS_PER_TOKEN = 3


@dataclass(frozen=True)
class Task:
    """A prompt to be graded."""

    id: str
    category: str
    prompt: str
    notes: str = ""  # on the right answer, for the judge alone
    system: str = ""  # this prompt's own system prompt


@dataclass(frozen=True, kw_only=True)
class Grading(Settings):
    tasks: tuple[Task, ...] = ()
    shipped: bool = True  # the notes are then model-labelled
    judges: tuple[str, ...] = ()  # in the order in which they are asked; empty: every model that may judge
    cross_check: bool = True
    same_family_jury: bool = False

    @property
    def longest_call_tokens(self) -> int:
        answer = max((model.generation.max_tokens for model in self.contestants), default=0)
        task = max((len(task.system) + len(task.prompt) + len(task.notes) for task in self.tasks), default=0)
        return answer + task // _CHARACTERS_PER_TOKEN + PROMPT_TOKENS


@dataclass(frozen=True, kw_only=True)
class Ping(Settings):
    left_out: tuple[str, ...] = ()  # why models of the file could not take part
    outlasts_outages: ClassVar[bool] = True

    @property
    def longest_call_tokens(self) -> int:
        return PROMPT_TOKENS


@dataclass(frozen=True, kw_only=True)
class Cycle(Grading, Ping):
    @property
    def longest_call_tokens(self) -> int:
        return max(super().longest_call_tokens, self.speed.longest_call_tokens)


@dataclass(frozen=True)
class Contestant:
    """One model, or a council of several."""

    name: str
    members: tuple[Model, ...]
    chair: Model | None = None  # writes a council's answer

    @property
    def models(self) -> tuple[Model, ...]:
        return tuple(dict.fromkeys((*self.members, *filter(None, [self.chair]))))


@dataclass(frozen=True)
class Council:
    name: str
    members: tuple[str, ...]
    chair: str


@dataclass(frozen=True, kw_only=True)
class Contest(Settings):
    councils: tuple[Council, ...] = ()

    @property
    def entrants(self) -> list[Contestant]:
        by_name = {model.name: model for model in self.models}
        councils = [Contestant(c.name, tuple(by_name[m] for m in c.members), by_name[c.chair]) for c in self.councils]
        singles = [Contestant(model.name, (model,)) for model in self.contestants]
        return sorted([*singles, *councils], key=lambda contestant: contestant.name)


@dataclass(frozen=True)
class Scenario:
    name: str
    briefing: str  # what the agent knows, and the judges too
    turns: tuple[str, ...]  # the customer's messages


@dataclass(frozen=True, kw_only=True)
class Arena(Contest):
    scenarios: tuple[Scenario, ...]
    live_judge: str | None = None
    panel: tuple[str, ...] = ()  # empty: chosen from the models that may judge
    blind_spots: bool = True
    usd_per_kwh: float = 0.30
    same_family_jury: bool = False

    @property
    def longest_call_tokens(self) -> int:
        """The panel reads every conversation at once."""
        replies = sum((each.chair or each.members[0]).generation.max_tokens for each in self.entrants)
        return PROMPT_TOKENS + max(
            len(each.turns) * replies + (len(each.briefing) + sum(map(len, each.turns))) // _CHARACTERS_PER_TOKEN
            for each in self.scenarios
        )


@dataclass(frozen=True)
class LabelledImage:
    name: str
    defect: bool
    image: Image | None
    problem: str | None = None  # why there is no image


@dataclass(frozen=True, kw_only=True)
class Vision(Contest):
    inspect: str  # what the images show, and what counts as a defect
    images: tuple[LabelledImage, ...]
    unlabelled: tuple[str, ...] = ()
    generated: bool = False
