"""The user's work in a guest: runs, code and deploy keys, and the check that none of it is lost."""
