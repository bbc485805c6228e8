"""A battle's own keys in the battle file, its settings, and the versions of its method, each as a row of data."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Discriminator, Field, Tag, field_validator

from appliance.config.battle_file import RunFile, RunInput
from appliance.config.resolution import Config
from appliance.config.rows import is_table
from appliance.config.task_file import TASK_TABLE, read_entries
from appliance.core.documents import MAX_MODELS, MAX_QUESTIONS, Name, Text, TomlTable, path_from, read_text, validate
from appliance.core.errors import InputError
from appliance.core.settings import PROMPT_TOKENS, Settings, files_of_one_model
from appliance.evals.battle.transcript import Question

Method = Literal["1.0", "2.0", "3.0"]


@dataclass(frozen=True)
class Version:
    family_rule: bool  # no juror judges a model of its own family
    masks_names: bool
    audits_jury: bool
    uses_logprobs: bool  # for the verdicts of local jurors
    both_orders: bool  # each duel is also judged with the seats swapped
    rematches: bool  # without them, a small field plays a round robin
    attacks_per_question: float  # by each contestant, who makes at least one in all
    clustered: bool  # errors are clustered by question, and scores get intervals
    tie_margin: float = 0.05  # a duel that is closer than this, over both orders, is a tie
    staged: bool = False  # duels on a ring, in stages, until the battle is decided
    caveats: tuple[str, ...] = ()


_WHY_2_0 = "Method 1.0 corrects neither seat nor family bias and finds too many gaps, which later versions mend."

VERSIONS: dict[Method, Version] = {
    "1.0": Version(False, False, False, False, False, True, 0, False, caveats=(_WHY_2_0,)),
    "2.0": Version(True, True, True, True, True, False, 0.5, True),
    "3.0": Version(True, True, True, True, True, False, 0.5, True, tie_margin=1e-9, staged=True),
}


FIRST_STAGE = 16

MaxQuestions = Annotated[int, Field(ge=1, le=MAX_QUESTIONS)] | None
Questions = Annotated[
    Annotated[int, Field(ge=1, le=MAX_QUESTIONS), Tag("<count>")]
    | Annotated[list[Text], Field(min_length=1, max_length=MAX_QUESTIONS), Tag("<list>")]
    | Annotated[Text, Tag("<path>")],
    Discriminator(lambda value: {list: "<list>", str: "<path>"}.get(type(value), "<count>")),
]


@dataclass(frozen=True, kw_only=True)
class Battle(Settings):
    topic: str
    language: str | None = None
    method: Method = "3.0"
    questions: int | tuple[str, ...] = FIRST_STAGE
    max_questions: int | None = field(default=None, compare=False)  # an unfinished run goes on when it is changed
    margin: float = 0.05
    extra_rounds: int = 2
    min_attacks: int | None = None  # by each contestant; None: as the method says
    same_family_jury: bool = False
    file: str = field(default="FILE.toml", compare=False)  # as the user named it, for the command that goes on
    # From the run that this one extends:
    earlier_questions: tuple[Question, ...] = ()
    earlier_first_stage: int = 0
    error_share: float = 1.0  # of the error rates; the looks of earlier runs have spent the rest

    @property
    def most_questions(self) -> int:
        if isinstance(self.questions, int):
            return self.max_questions or self.questions
        return min(len(self.questions), self.max_questions or len(self.questions))

    @property
    def first_questions(self) -> int:
        usual = self.questions if isinstance(self.questions, int) else FIRST_STAGE
        return (
            min(self.earlier_first_stage or usual, self.most_questions) if self.max_questions else self.most_questions
        )

    @property
    def method_version(self) -> str:
        return self.method

    @property
    def version(self) -> Version:
        return VERSIONS[self.method]

    @property
    def longest_call_tokens(self) -> int:
        """A ruling holds an answer, an attack and a defence."""
        ruling = 3 * max(model.generation.max_tokens for model in self.contestants) + PROMPT_TOKENS
        return max(ruling, self.speed.longest_call_tokens)


class BattleFile(RunFile):
    topic: Text | None = None  # the other kinds of run need none
    language: Name | None = None
    method: Method = Battle.method
    questions: Questions = FIRST_STAGE
    max_questions: MaxQuestions = None
    margin: Annotated[float, Field(ge=0.01, le=0.25)] = Battle.margin
    extra_rounds: Annotated[int, Field(ge=0, le=MAX_MODELS)] = Battle.extra_rounds
    min_attacks: Annotated[int, Field(ge=1, le=MAX_QUESTIONS)] | None = None

    @field_validator("method", mode="before")
    @classmethod
    def _may_lack_quotes(cls, value: object) -> object:
        return f"{value}.0" if str(value).isdigit() else str(value)


class _Options(TomlTable):
    max_questions: MaxQuestions


def configure(source: RunInput, max_questions: int | None = None) -> Config:
    file, path = source.read(BattleFile), source.path
    if max_questions is not None:
        file = file.model_copy(update=vars(validate(_Options, {"max_questions": max_questions}, "The options")))
    if file.max_questions and not VERSIONS[file.method].staged:
        raise InputError(
            f"{path}: `max_questions` needs method 3.0. Method {file.method} has a fixed number of questions."
        )
    if (
        "questions" in file.model_fields_set
        and isinstance(file.questions, int)
        and file.questions > (file.max_questions or MAX_QUESTIONS)
    ):
        raise InputError(f"{path}: `questions`, the size of the first stage, is larger than `max_questions`. Lower it.")
    if not file.topic:
        raise InputError(f"{path}: `topic` is missing. Add it.")
    if sum(model.role in ("both", "answeronly") for model in file.models) < 2:
        raise InputError(f"{path}: `models`: a battle needs at least two contestants. Add a [[models]] table for each.")
    questions = _questions(file, path)

    def build(common: Settings) -> Battle:
        most_precise = next((model.name for model in files_of_one_model(common.models)), None)
        reference = most_precise if file.fidelity.reference is None else common.fidelity.reference
        own = file.model_dump(include={each.name for each in fields(Battle)} - vars(common).keys())
        own |= {"fidelity": replace(common.fidelity, reference=reference), "questions": questions, "file": str(path)}
        return Battle(**vars(common) | own)

    models = [table for table in file.models if table.role != "councilonly"]
    inputs = [path_from(path.parent, file.questions)] if isinstance(file.questions, str) else []
    return Config(file.only(models), path, build, judged=True, compares_files=True, inputs=inputs)


def _questions(file: BattleFile, path: Path) -> int | tuple[str, ...]:
    """How many questions to ask the contestants for, or the user's own."""
    if isinstance(file.questions, int):
        return file.questions
    if isinstance(file.questions, list):
        return tuple(dict.fromkeys(file.questions))
    source = path_from(path.parent, file.questions)
    if not source.is_file():
        raise InputError(
            f"{path}: `questions`: there is no file {source}. Give a number without quotes, a list of questions, "
            "or the path of a table or of a text file with one question a line."
        )
    texts = _prompts(source, file) if is_table(source, TASK_TABLE) else map(str.strip, read_text(source).split("\n"))
    questions = tuple(dict.fromkeys(filter(None, texts)))
    if not 1 <= len(questions) <= MAX_QUESTIONS:
        raise InputError(f"{source} holds {len(questions)} questions. Give 1 to {MAX_QUESTIONS}.")
    return questions


def _prompts(source: Path, file: BattleFile) -> Iterator[str]:
    systems = {file.generation_of(model).system for model in file.models if model.role in ("both", "answeronly")}
    for row, entry in read_entries(source):
        problems = []
        if entry.system and systems != {entry.system}:
            problems.append("A battle takes no `system` for each question: set one as `system` in [generation].")
        if answers := [f"`{name}`" for name in ("expected", "notes", "check") if row.cells[name]]:
            problems.append(
                f"A battle's jurors see no right answers, so {' and '.join(answers)} would count for nothing: "
                "`appliance grade` uses right answers."
            )
        if problems:
            raise row.fault(f"{' '.join(problems)} To battle without a column, put a # before its name.")
        yield entry.prompt
