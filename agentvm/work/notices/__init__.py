"""Short messages that tell the user about runs: what they say, where they wait, and how they are delivered."""
