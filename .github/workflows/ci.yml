name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  # The targets of .ci/run, side by side. test-node is left out, since it needs a real Proxmox node.
  linux:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        target: [test, test-system, test-plugin, test-faults, test-claude, test-vm]
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - run: sh scripts/apt-install.sh openssh-server && make setup
      - name: Install the Proxmox plugin
        if: matrix.target == 'test-plugin'
        env:
          GITHUB_TOKEN: ${{ github.token }} # Lifts the limit on downloads of releases.
        run: |
          eval "$(.venv/bin/agentvm env)"
          version=$(.venv/bin/python -c 'from importlib.metadata import version; print(version("pulumi-proxmoxve"))')
          pulumi plugin install resource proxmoxve "$version" --server github://api.github.com/muhlba91/pulumi-proxmoxve
      - name: Name the baked images
        id: images
        if: matrix.target == 'test-vm'
        run: .venv/bin/python -c 'from tests.vm import cache; print(f"key={cache.key()}")' >>"$GITHUB_OUTPUT"
      - uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        if: matrix.target == 'test-vm'
        with:
          path: ~/.cache/agentvm-test-images
          key: images-${{ steps.images.outputs.key }}
      - run: make ${{ matrix.target }}

  macos:
    name: make test-macos
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - run: brew install uv
      - name: Install as a user does
        run: |
          uv tool install .
          "$(uv tool dir --bin)/agentvm" check stacks/Pulumi.proxmox-example.yaml
      - run: make test-macos
