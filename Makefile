BIN ?= bin
PYTHON ?= python3
LINT_VERSION := 2.16.0
KUBERNETES_VERSION := 1.34
LINT := .tools/golangci-lint-$(LINT_VERSION)
PACKAGES := qemu-system-x86 qemu-utils mmdebstrap erofs-utils e2fsprogs kmod
TEST_PACKAGES := busybox-static containernetworking-plugins git iproute2 iptables openssh-client openssl ovmf swtpm syslinux dosfstools mtools tcpdump tshark
# Older releases have fincore in util-linux, and no such package.
TEST_PACKAGES += $(if $(shell command -v fincore),,util-linux-extra)
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
# Runs a command as root, opting in to emulation if it must.
WITH_GUESTS := $(CURDIR)/integration/with-guests.sh

export CGO_ENABLED := 0
COMMIT := $(shell git describe --always --abbrev=12 --dirty --exclude='*' 2>/dev/null || echo unknown)
GO_BUILD := go build -trimpath -ldflags='-s -w'
# Not for the shim or the agent, whose digests are in the keys of templates.
GO_BUILD_VERSIONED := go build -trimpath -ldflags='-s -w -X ranges/rangectl/api.commit=$(COMMIT)'

# Installs those of the Debian packages that are missing.
install = @missing=$$(for p in $(1); do dpkg-query -Wf '$${Status}' $$p 2>/dev/null | grep -q 'ok installed' || echo $$p; done); \
	[ -z "$$missing" ] || { echo Installing $$missing; $(SUDO) apt-get update -qq; \
	$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $$missing >/dev/null; }

.PHONY: build packages venv wheel image demo lint test test-kvm test-cluster bench-cluster soak bench generate clean
.NOTPARALLEL:

build:
	$(GO_BUILD) -o $(BIN)/range-agent ./agent
	$(GO_BUILD) -o $(BIN)/range-cni ./cni-plugin
	$(GO_BUILD) -o $(BIN)/containerd-shim-range-v2 ./shim
	$(GO_BUILD_VERSIONED) -o $(BIN)/rangectl ./rangectl
	$(GO_BUILD) -o $(BIN)/range-builder ./rangectl/dockerfile/builder
	$(GO_BUILD_VERSIONED) -o $(BIN)/range-cluster ./rangectl/cluster
	$(GO_BUILD) -tags no_btrfs,no_devmapper,no_zfs,no_cri -o $(BIN)/ $(addprefix github.com/containerd/containerd/v2/cmd/,containerd ctr)

packages:
	$(call install,$(PACKAGES))

venv: build .venv/installed

.venv/installed: pyproject.toml
	$(if $(shell $(PYTHON) -c 'import ensurepip' 2>&1),$(call install,python3-venv))
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@

wheel: .venv/installed
	.venv/bin/hatchling build --target wheel

image: packages build
	$(SUDO) rangectl/cluster/image/build.sh $(BIN) $(CURDIR)/.tools/image dist/rangectl-image.tar $(PACKAGES)

demo: packages build
	@$(WITH_GUESTS) examples/lab/demo.sh $(BIN)/rangectl

$(LINT):
	GOBIN=$(CURDIR)/.tools go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION)
	mv .tools/golangci-lint $@

lint: $(LINT) .venv/installed
	$(LINT) run
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy

# Docker and a registry, to test against. They are unpacked, not installed, so the machine's own are left alone.
.tools/peers: integration/unpack-peers.sh
	$(call install,patchelf)
	$(SUDO) $< $@

test: packages venv lint .tools/peers
	$(call install,$(TEST_PACKAGES))
	go test $$(go list ./... | grep -v /integration)
	$(GO_BUILD) -o .tools/ ./integration/saboteur github.com/containernetworking/cni/cnitool
	@$(WITH_GUESTS) $(MAKE) --no-print-directory --jobs=2 --output-sync --file=integration/Makefile

# Each host is emulated on one core. ARGS go to pytest.
test-kvm: venv wheel image .tools/peers
	$(call install,$(TEST_PACKAGES))
	$(SUDO) env "PATH=$$PATH" $(MAKE) --no-print-directory --jobs=2 --output-sync --keep-going --file=integration/Makefile kvm ARGS="$(ARGS)"

.tools/kubernetes:
	@command -v micromamba >/dev/null || { echo "The cluster's programs come from conda-forge: install micromamba first." >&2; exit 1; }
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --override-channels --channel conda-forge \
		etcd $(addsuffix =$(KUBERNETES_VERSION),kubernetes-server kubernetes-node kubernetes-client)

test-cluster: venv image .tools/peers .tools/kubernetes
	$(call install,$(TEST_PACKAGES))
	@$(WITH_GUESTS) integration/with-cluster.sh .venv/bin/pytest -q --tb=short --show-capture=stderr integration/cluster $(ARGS)

bench-cluster: venv image .tools/peers .tools/kubernetes
	$(call install,$(TEST_PACKAGES))
	@$(WITH_GUESTS) integration/with-cluster.sh .venv/bin/python integration/bench/cluster.py

soak: packages build .tools/peers
	$(call install,$(TEST_PACKAGES))
	@$(WITH_GUESTS) go test -count=1 -timeout=6h -v -run=TestSoak ./integration -lifecycles=1000 $(ARGS)

bench: packages venv .tools/peers
	$(call install,$(TEST_PACKAGES))
	@$(WITH_GUESTS) .venv/bin/python integration/bench/bench.py $(ARGS)

# The generated files are committed, so only someone who changes a .proto or the range format needs this.
generate: .venv/installed
	$(call install,protobuf-compiler libprotobuf-dev)
	protoc -I . $(foreach p,go go-ttrpc,--plugin=protoc-gen-$(p)=$$(go tool -n protoc-gen-$(p)) --$(p)_out=paths=source_relative:.) \
		$$(git ls-files '*.proto')
	go run ./rangectl schema | .venv/bin/python rangectl/provider/generate_spec.py >rangectl/provider/inspect_rangectl/spec.py

clean:
	$(SUDO) rm -rf bin dist .tools .venv
