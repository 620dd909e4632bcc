"""What each command does. An operation holds its whole procedure; the CLI only parses and prints."""
