"""Moves code into and out of a guest. It travels as git packs, so the workstation's git never talks to a guest."""
