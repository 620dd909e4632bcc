"""The values that choose agents, their providers' keys, and a model of the owner's own."""

from typing import TYPE_CHECKING, Annotated, Literal
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from agentvm.agents import AGENTS
from agentvm.agents.providers import ANTHROPIC, PROVIDERS
from agentvm.spec import values as v
from agentvm.spec.section import Section
from agentvm.spec.work import Model

if TYPE_CHECKING:
    AgentName = str
    ProviderName = str
else:
    AgentName = v.Choice[Literal[*AGENTS]]
    ProviderName = v.Choice[Literal[*PROVIDERS]]


def _refuse_pasted_key(value: object) -> object:
    if "sk-" in str(value):
        raise v.BadValueError(
            "is a key, written in plain text", "write `true` here, and `agentvm up` says how to store the key"
        )
    return value


def _kind_of_api_key(value: object) -> str:
    is_list = isinstance(value, list | tuple) or any(name in str(value).lower() for name in (*PROVIDERS, *AGENTS))
    return "<providers>" if is_list else "<switch>"


ApiKeys = Annotated[
    Annotated[v.Switch, Tag("<switch>")] | Annotated[v.Words[ProviderName], Tag("<providers>")],
    Discriminator(_kind_of_api_key),
    BeforeValidator(_refuse_pasted_key),
]
# The names of the providers whose keys a guest has, in Pulumi's state. Format version 1 had a switch for the only one.
StoredKeys = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [ANTHROPIC.name] * value if isinstance(value, bool) else value)
]
_ModelUrl = Annotated[
    str,
    v.must_match(
        r"https?://\d{1,3}(\.\d{1,3}){3}(:[1-9]\d{0,3}|:[1-6]\d{4})?(/[\w./-]{0,200})?",
        "a URL with an address",
        "write one such as http://192.168.1.30:11434/v1",
    ),
]


class OwnModel(Section):
    url: _ModelUrl = Field(description="Its OpenAI-compatible API, at one of the guest's `holes`.")
    name: Model = Field(description="The model to ask for, unless a job names another.")

    @model_validator(mode="before")
    @classmethod
    def _require_its_keys(cls, value: object) -> object:
        if not isinstance(value, dict | cls) or (isinstance(value, dict) and value.keys() != cls.model_fields.keys()):
            raise v.BadValueError(
                "takes the `url` and the `name` of a model on your own network, and nothing else",
                'write it like {url: "http://192.168.1.30:11434/v1", name: "qwen3-coder:30b"}; '
                "`run --model` chooses a provider's model",
            )
        return value

    @property
    def hole(self) -> str:
        """The address and port that the guest has to reach."""
        url = urlsplit(self.url)
        address, _, port = url.netloc.partition(":")
        return f"{address}:{port or (443 if url.scheme == 'https' else 80)}"
