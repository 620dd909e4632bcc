import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
AGENTVM = Path(sys.executable).with_name("agentvm")
