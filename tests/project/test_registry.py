import pytest

from agentvm import files
from agentvm.project import registry


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_salt_is_found_in_any_encoding(tmp_path, encoding, newline):
    content = f"encryptionsalt: v1:made-up{newline}config: {{}}{newline}"
    files.write(tmp_path / "stacks/Pulumi.lab.yaml", content.encode(encoding))
    assert registry.salts_of(tmp_path) == ["v1:made-up"]
