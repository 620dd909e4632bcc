"""Code in and out of a guest. It travels as git packs, so no git here ever talks to a guest."""
