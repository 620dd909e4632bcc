import pytest
from pydantic import TypeAdapter, ValidationError

from agentvm.spec import read_settings
from agentvm.spec.secrets import SecretName, require_values
from tests.support.stacks import refusal


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("anthropic_api_key", None, "the.key: the secret anthropic_api_key is not set"),
        ("anthropic_api_key", "sk-ant-oat01-made-up-for-the-tests", "subscription's token"),
        ("anthropic_api_key", "sk-ant-api03-made-up-for-the-tests\nother line", "is not an API key"),
        ("forge", None, "agentvm secret set forge"),
        ("forge", "sk-ant-oat01-made-up-for-the-tests", "subscription's token"),
        ("forge", "made-up\0", "is not UTF-8 text"),
        ("forge", "made-up" * 3000, "larger than 16 KiB"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_value_is_refused_without_being_quoted(name, value, cause):
    message = refusal(require_values, {name: "the.key"}, lambda key: value)
    assert cause in message
    assert "made-up" not in message


@pytest.mark.parametrize(
    "name", ["anthropic_api_key", "ANTHROPIC_API_KEY", "../x", "", "a b", "ghp_" + "x" * 36, ["a"]]
)
def test_what_cannot_name_a_secret_is_refused(name):
    with pytest.raises(ValidationError):
        TypeAdapter(SecretName).validate_python(name)


def test_a_secret_in_plain_text_is_refused():
    message = refusal(read_settings, b"config:\n  agentvm:secret.forge: made-up\n")
    assert "agentvm secret set forge" in message
    assert "made-up" not in message
