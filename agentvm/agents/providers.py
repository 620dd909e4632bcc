"""The companies whose models the gateway can call with the owner's API key."""

from dataclasses import dataclass

PLACEHOLDER_KEY = "added-by-the-gateway"


@dataclass(frozen=True)
class Provider:
    name: str  # As `api_key` lists it. The preset of its hosts has the same name.
    title: str
    host: str
    paths: tuple[str, ...]  # The model's calls, which are all that the gateway's relay passes.
    variable: str  # The usual variable for a key of the user's own.
    key_header: str
    key_scheme: str  # What comes before the key in that header.
    key_pattern: str  # Finds its API keys in a text.
    token_prefix: str  # How the tokens of its subscriptions begin. The gateway neither stores nor relays those.
    refusal_status: int  # The HTTP status of the gateway's refusals, which its clients do not retry.
    # Whether its secret's name and its hosts are kept for the gateway even in a stack that has no use for them.
    is_reserved: bool = False

    @property
    def secret(self) -> str:
        return f"{self.name}_api_key"


ANTHROPIC = Provider(
    name="anthropic",
    title="Anthropic",
    host="api.anthropic.com",
    paths=("/v1/messages", "/v1/messages/count_tokens"),
    variable="ANTHROPIC_API_KEY",
    key_header="x-api-key",
    key_scheme="",
    key_pattern="sk-ant-",
    token_prefix="sk-ant-o",
    refusal_status=403,
    is_reserved=True,
)
OPENAI = Provider(
    name="openai",
    title="OpenAI",
    host="api.openai.com",
    paths=("/v1/responses",),
    variable="OPENAI_API_KEY",
    key_header="authorization",
    key_scheme="Bearer ",
    key_pattern=r"\bsk-((proj|svcacct|admin)-[\w-]{30}|[A-Za-z0-9]{20}T3BlbkFJ)",
    token_prefix="eyJ",  # They are JSON Web Tokens.
    refusal_status=400,
)

PROVIDERS = {provider.name: provider for provider in (ANTHROPIC, OPENAI)}
