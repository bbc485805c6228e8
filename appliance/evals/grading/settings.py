"""The [grade] table of a battle file, and a grading's settings."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from appliance.config.battle_file import RunFile, RunInput, chosen
from appliance.config.resolution import Config, untimed
from appliance.config.task_file import Task, category_of, read_tasks
from appliance.core.documents import MAX_QUESTIONS, Name, OneOrMany, Text, TomlTable, path_from
from appliance.core.errors import InputError
from appliance.core.grouping import grouped
from appliance.core.settings import CHARACTERS_PER_TOKEN, PROMPT_TOKENS, Settings

_SHIPPED = Path(__file__).with_name("prompts.toml")


class GradeTable(TomlTable):
    prompts: Text | None = None
    categories: Annotated[list[Name], OneOrMany, Field(min_length=1)] | None = None
    per_category: Annotated[int, Field(ge=1)] | None = None
    judges: Annotated[list[Name], OneOrMany] = Field(default_factory=list)
    cross_check: bool = True


class GradeFile(RunFile):
    grade: GradeTable = GradeTable()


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
        return answer + task // CHARACTERS_PER_TOKEN + PROMPT_TOKENS


def configure(source: RunInput, kind: type[Grading] = Grading) -> Config:
    file, path = source.read(GradeFile), source.path
    table, own = file.grade, file.grade.prompts and path_from(path.parent, file.grade.prompts)
    categories = grouped(read_tasks(own or _SHIPPED), lambda task: task.category)
    wanted = chosen(categories, map(category_of, table.categories or categories), f"{path}: `grade.categories`")
    if len(tasks := tuple(task for each in wanted for task in each[: table.per_category])) > MAX_QUESTIONS:
        raise InputError(
            f"{path}: `grade.prompts` holds {len(tasks):,} prompts, and the limit is {MAX_QUESTIONS:,}. "
            "Take fewer with `grade.per_category`."
        )
    judges = file.names(table.judges, f"{path}: `grade.judges`")

    def build(common: Settings) -> Grading:
        return kind(
            **vars(common),
            tasks=tasks,
            shipped=not own,
            judges=judges,
            cross_check=table.cross_check,
            same_family_jury=file.same_family_jury,
        )

    models = [model for model in file.models if model.role != "councilonly"]
    return Config(untimed(file, models), path, build, judged=True, inputs=[own] if own else [])
