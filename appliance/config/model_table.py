"""A [[models]] table of a battle file, as users write it."""

import re
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import Field, TypeAdapter, field_validator, model_validator

from appliance.core.documents import AnyCase, Name, OneOrMany, Text, Tokens, TomlTable
from appliance.core.models import JUDGING, FileRole, Generation, ProviderName, is_on_home_network
from appliance.core.runtime import CacheType, Runtime

KEY_VARIABLE = "[A-Z_][A-Z0-9_]{0,63}|[a-z_]{1,32}"
_MOST_RPC_SERVERS = 8
_LOCAL_KEYS = tuple(each.name for each in fields(Runtime) if each.name != "context")
_ENDPOINT_KEYS = ("base_url", "api_key_env", "price", "concurrency", "timeout_s")


class GenerationTable(TomlTable):
    max_tokens: Tokens | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    thinking: bool | None = None
    thinking_budget: Tokens | None = None
    system: Annotated[str, Field(max_length=100_000)] | None = None  # "" on a model overrides the common one
    top_k: Annotated[int, Field(ge=0, le=1_000_000)] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    min_p: Annotated[float, Field(ge=0, le=1)] | None = None
    presence_penalty: Annotated[float, Field(ge=-2, le=2)] | None = None
    repeat_penalty: Annotated[float, Field(gt=0, le=10)] | None = None

    def stated(self) -> dict[str, Any]:
        stated = self.model_dump(include=set(GenerationTable.model_fields), exclude_none=True)
        return stated | {"system": None} if self.system == "" else stated


class PriceTable(TomlTable):
    input: Annotated[float, Field(ge=0)]
    output: Annotated[float, Field(ge=0)]


class ModelTable(GenerationTable):
    model: Text
    name: Name | None = None
    family: Annotated[list[Name], OneOrMany] = Field(default_factory=list)
    base: Name | None = None
    role: Annotated[FileRole, AnyCase] = "both"
    context: Annotated[int, Field(ge=256, le=100_000_000)] | None = None
    gpu_layers: Annotated[int, Field(ge=-1, le=10_000)] | None = None
    gpus: Annotated[list[Annotated[int, Field(ge=0)]], OneOrMany, Field(min_length=1)] | None = None
    n_cpu_moe: Annotated[int, Field(ge=0, le=10_000)] | None = None
    rpc: Annotated[list[Name], OneOrMany, Field(max_length=_MOST_RPC_SERVERS)] = Field(default_factory=list)
    threads: Annotated[int, Field(ge=1, le=512)] | None = None
    cache_type: Annotated[CacheType, AnyCase] | None = None
    provider: Annotated[ProviderName, AnyCase] | None = None
    base_url: Text | None = None
    api_key_env: Text | None = None
    price: PriceTable | None = None
    concurrency: Annotated[int, Field(ge=1, le=256)] | None = None
    timeout_s: Annotated[float, Field(gt=0, le=86_400)] | None = None

    @property
    def label(self) -> str:
        if self.name:
            return self.name
        if self.model.casefold().endswith(".gguf") and not self.provider:
            return Path(self.model).stem
        # Results get shared, so no name shows a folder.
        return Path(self.model).name if self.model.startswith(("/", "~", "..")) else self.model

    @property
    def runtime(self) -> Runtime:
        stated = self.model_dump(include={each.name for each in fields(Runtime)}, exclude_none=True)
        return TypeAdapter(Runtime).validate_python(stated)

    @property
    def judging(self) -> Generation:
        """Jurors have their own limits. Of a contestant's keys, only those for thinking carry over."""
        keys = {key: value for key, value in self.stated().items() if self.role == "judgeonly" or "thinking" in key}
        return replace(JUDGING, **keys)

    @field_validator("api_key_env")
    @classmethod
    def _names_a_variable(cls, value: str) -> str:
        # Never echo the value: it may be the key itself.
        if not re.fullmatch(KEY_VARIABLE, value):
            raise ValueError('name the environment variable that holds the key, such as "MY_KEY".')
        return value

    @field_validator("rpc")
    @classmethod
    def _name_servers_nearby(cls, values: list[str]) -> list[str]:
        """One text may list several, as llama-server's --rpc does."""
        servers = [each.strip().casefold() for value in values for each in value.split(",")]
        for server in servers:
            found = re.fullmatch(r"([a-z0-9][a-z0-9._-]*):([1-9][0-9]{0,4})", server)
            if not found or int(found[2]) > 65535:
                raise ValueError('write each server as "HOST:PORT", such as "attic:50052" or "192.168.1.20:50052".')
            if not is_on_home_network(found[1]):
                raise ValueError(
                    f"{found[1]} is not on the home network, and llama.cpp's RPC has no authentication or encryption. "
                    "Give its private address, as on a VPN or through an SSH tunnel."
                )
        return list(dict.fromkeys(servers))

    @field_validator("base_url")
    @classmethod
    def _is_a_plain_url(cls, value: str) -> str:
        url = urlsplit(value)
        if url.username or url.password or url.query:
            raise ValueError("a key never stands in a file. Use a plain URL, and `api_key_env` for the key.")
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or re.search(r"\s", value):
            raise ValueError('write a full URL, such as "http://127.0.0.1:8080/v1".')
        return value.rstrip("/").removesuffix("/chat/completions").removesuffix("/messages")

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> Self:
        stray = [key for key in (_LOCAL_KEYS if self.provider else _ENDPOINT_KEYS) if key in self.model_fields_set]
        if stray and self.provider:
            raise ValueError(f"`{stray[0]}` is for local files; a server sets it itself. Remove it.")
        if stray:
            raise ValueError(f'`{stray[0]}` is for endpoints. Add a `provider`, such as "openai-compatible".')
        if self.provider == "openai-compatible" and not self.base_url:
            raise ValueError('`base_url` is missing. Add it, such as "http://127.0.0.1:8080/v1".')
        return self
