from pathlib import Path

SITE = Path(__file__).with_name("site")
