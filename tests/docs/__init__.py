"""The manual's examples, typed into a shell as they stand in its pages."""
