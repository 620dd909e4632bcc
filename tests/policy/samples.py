"""Sample .fw files, recorded verdicts and stack settings that several test modules share."""

import json
from pathlib import Path

_HERE = Path(__file__).parent

VECTORS = [json.loads(path.read_text()) for path in sorted(_HERE.glob("evaluator/vectors/*.json"))]
POSTURES = {path.stem: path.read_text() for path in _HERE.glob("proof/postures/*.fw")}
SOUND = POSTURES["internet"]

ISOLATED = {
    "network.topology": "isolated",
    "network.gateway_address": "192.168.1.202",
    "network.gateway_id": 209,
    "network.local": ["203.0.113.128/25"],
    "guests": {
        "agent": {"id": 210, "allow": ["npm", "*.example.org"], "holes": ["192.168.1.30:11434"], "api_key": True},
        "open": {"id": 211, "egress": "internet"},
        "shut": {"id": 212, "egress": "none"},
    },
}
