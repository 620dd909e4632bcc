# The hook is `make lint`, so a commit is checked by the same linters, at the same versions, as in CI.
repos:
  - repo: local
    hooks:
      - id: lint
        name: make lint
        entry: make lint
        language: system
        pass_filenames: false
        files: \.(py|sh)$|^pyproject\.toml$|^\.ci/run$
