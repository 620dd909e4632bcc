import shutil

import pytest

from agentvm import data
from agentvm.errors import FailedError
from tests.components.recorder import Recorder, declare


def test_a_broken_template_stops_the_program_before_its_first_resource(lab, pve, tmp_path, monkeypatch):
    broken = shutil.copytree(data.FIREWALL, tmp_path / "firewall")
    template = broken / "guest.fw.j2"
    template.write_text(template.read_text().replace("{{ value }}", "{{ value }} # as the stack says"))
    monkeypatch.setattr(data, "FIREWALL", broken)
    recorder = Recorder()

    with pytest.raises(FailedError, match=r"promise 1 fails for .* this gets through: out \S+ > 192.168.1.10 tcp/443"):
        declare(lab, recorder=recorder)
    assert [key for key in recorder.declared if not key.startswith("Stack")] == []
    assert pve.writes == []
