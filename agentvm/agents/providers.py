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

    @property
    def secret(self) -> str:
        return f"{self.name}_api_key"


ANTHROPIC = Provider(
    "anthropic", "Anthropic", "api.anthropic.com", ("/v1/messages", "/v1/messages/count_tokens"), "ANTHROPIC_API_KEY"
)
OPENAI = Provider("openai", "OpenAI", "api.openai.com", ("/v1/responses",), "OPENAI_API_KEY")

PROVIDERS = {provider.name: provider for provider in (ANTHROPIC, OPENAI)}
