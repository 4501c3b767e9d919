# The suites that boot VMs, which "make test" and "make test-kvm" run two at a time.
.PHONY: all conformance go python go-rest kvm-short kvm kvm-debian-12 kvm-debian-13
PYTEST := .venv/bin/pytest -q --tb=short --show-capture=stderr
GO_TEST := go test -count=1 -timeout=1h ./integration
# These follow the Python tests, so that both cores stay busy to the end.
REST := ^Test(Soak|RandomRanges|Pivot|NATLetsOut|OpenEgress)

all: go python go-rest kvm-short

# Inspect's checks have short timeouts of their own, so they get the machine to themselves.
conformance:
	$(PYTEST) integration/test_self_check.py

go: conformance
	$(GO_TEST) -skip='$(REST)'

go-rest: conformance
	$(GO_TEST) -run='$(REST)'

python: conformance
	$(PYTEST) --ignore=integration/test_self_check.py

kvm-short: conformance
	$(PYTEST) integration/hosts/test_short.py

kvm: kvm-debian-13 kvm-debian-12

kvm-debian-13:
	$(PYTEST) integration/hosts --ignore=integration/hosts/test_short.py --distribution=debian-13 $(ARGS)

kvm-debian-12:
	$(PYTEST) integration/hosts/test_ranges.py --distribution=debian-12 $(ARGS)
