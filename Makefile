# make up           converge the local stack and verify it; UPLINK=false seals it from the network
# make test         lint, types, import rules, and the quick tests
# make test-system  the tests that need Pulumi, daemons, namespaces or a wheel
# make test-plugin  the real Proxmox plugin against a fake node
# make test-faults  kills, full disks and restarts on the local host; AGENTVM_SWEEP=all tries them all
# make test-claude  the real Claude Code against a scripted API
# make test-vm      the tests that boot guests
# make test-work    real projects, from push to pull, in a guest with every toolchain; CI leaves it out
# make test-night   six jobs over two guests, from the queue to the page; CI leaves it out
# make test-node    the life cycle on a real Proxmox node; it skips, and says how to name one, when none is named
# make test-macos   the tests that need nothing of Linux
# make bench        each benchmark beside its baseline; ONLY=ROW,... picks some, and JSON=FILE writes the ratios
# make bench-growth time and memory at the usual size and at ten times that; ONLY=WORKLOAD,... picks some
# make picture      the README's picture of `runs open`, from made-up runs
#
# JUNIT=FILE has a test target write a JUnit report.

UV := $(or $(shell command -v uv),.tools/bin/uv)
BIN := $(CURDIR)/.venv/bin
TOOLS := PATH="$(BIN):$(abspath $(dir $(UV))):$$PATH"
PYTEST := $(TOOLS) "$(BIN)/pytest" $(if $(JUNIT),--junitxml "$(JUNIT)")
# A project that is named needs no approval, and whoever runs this file runs its code already.
AGENTVM := AGENTVM_PROJECT="$(CURDIR)" "$(BIN)/agentvm"
COMMA := ,
IN_PARALLEL := --numprocesses auto --dist worksteal
INSTALL_BROWSER := command -v chromium >/dev/null || command -v google-chrome >/dev/null || sh scripts/apt-install.sh chromium

UPLINK_FLAG_true := --uplink
UPLINK_FLAG_false := --no-uplink
ifneq ($(filter-out true false,$(UPLINK)),)
$(error UPLINK is "$(UPLINK)"; write true or false)
endif

.PHONY: up test lint test-system test-vm test-work test-night test-node test-plugin test-faults test-claude test-macos bench bench-growth picture setup

up: .venv/.synced
	@$(AGENTVM) up --stack local $(UPLINK_FLAG_$(UPLINK))
	@echo "For \`agentvm\` to be on your PATH: . .venv/bin/activate"

test: lint setup
	@sh scripts/apt-install.sh bubblewrap jq rsync
	$(PYTEST) -m "not (system or plugin or faults or claude or vm or node or work)" $(IN_PARALLEL)

test-system: setup
	@sh scripts/apt-install.sh bubblewrap ca-certificates catatonit curl dnsmasq-base fuse3 gh git git-lfs haproxy iproute2 \
		jq podman procps python3 rclone rsync runc slirp4netns uidmap
	@$(INSTALL_BROWSER)
	$(PYTEST) -m system $(IN_PARALLEL)

lint: .venv/.synced
	@sh scripts/apt-install.sh git shellcheck
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-cache
	git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck

test-vm: setup
	@sh scripts/apt-install.sh curl fdisk fuse3 mosh rclone
	$(PYTEST) -m vm --numprocesses 2 --dist loadgroup --verbose --durations 10

test-work: setup
	@sh scripts/apt-install.sh git git-lfs unzip
	$(PYTEST) -m work --verbose --durations 0 tests/work_day

test-night: setup
	$(PYTEST) -m work --verbose --durations 0 tests/night

test-node: setup
	$(PYTEST) -m node --capture no tests/node

test-plugin: setup
	$(PYTEST) -m plugin --numprocesses 2 --dist worksteal

test-faults: setup
	$(PYTEST) -m faults --numprocesses 2 --dist worksteal

test-claude: setup
	@sh scripts/apt-install.sh bubblewrap ca-certificates catatonit curl dnsmasq-base git haproxy iproute2 podman python3 \
		runc socat uidmap unzip
	$(PYTEST) -m claude --numprocesses 2 --dist worksteal

PORTABLE := tests/macos tests/spec tests/policy tests/support/pve tests/hosts/proxmox tests/cli/test_trust.py \
	tests/project/test_pins.py tests/operations/test_update.py

test-macos: .venv/.synced
	$(PYTEST) $(IN_PARALLEL) $(PORTABLE)

bench: setup
	@sh scripts/apt-install.sh curl dnsmasq-base haproxy
	$(TOOLS) "$(BIN)/python" -m benchmarks $(if $(ONLY),--only "$(ONLY)") $(if $(JSON),--json "$(JSON)")

bench-growth: setup
	@sh scripts/apt-install.sh bubblewrap git socat time
	$(TOOLS) "$(BIN)/python" -m benchmarks.growth $(subst $(COMMA), ,$(ONLY))

picture: .venv/.synced
	@sh scripts/apt-install.sh bubblewrap fonts-inter fonts-jetbrains-mono git pngquant
	@$(INSTALL_BROWSER)
	"$(BIN)/python" -m tests.support.page.picture docs/runs-page.png

setup: .venv/.synced
	@# Where Python is told not to write its bytecode, every command that a test starts would compile it again.
	@"$(BIN)/python" -m compileall -qq agentvm components tests
	@$(AGENTVM) setup --stack local

.venv/.synced: pyproject.toml uv.lock | $(UV)
	"$(UV)" sync --locked --quiet --compile-bytecode
	@touch $@

.tools/bin/uv:
	@python3 -c 'import ensurepip' 2>/dev/null || sh scripts/apt-install.sh python3-venv ca-certificates
	python3 -m venv .tools
	.tools/bin/pip install --quiet --disable-pip-version-check uv
