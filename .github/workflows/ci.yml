name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - name: Install the tools and the Proxmox plugin
        env:
          GITHUB_TOKEN: ${{ github.token }} # Lifts the limit on downloads of releases.
        run: |
          make setup
          eval "$(.venv/bin/agentvm env)"
          version=$(.venv/bin/python -c 'from importlib.metadata import version; print(version("pulumi-proxmoxve"))')
          pulumi plugin install resource proxmoxve "$version" --server github://api.github.com/muhlba91/pulumi-proxmoxve
      - uses: actions/cache@v4
        with:
          path: ~/.cache/agentvm-test-images
          key: images-${{ hashFiles('pins.json', 'cloud-init/base/*', 'cloud-init/template/**', 'tests/vm/lan/*.sh') }}
      - run: .ci/run

  macos:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: brew install uv
      - name: Install as a user does
        run: |
          uv tool install .
          "$(uv tool dir --bin)/agentvm" check stacks/Pulumi.proxmox-example.yaml
      - run: make test-macos
