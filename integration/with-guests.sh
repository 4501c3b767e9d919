#!/bin/sh
# Runs a command as root. If KVM is absent or proven unusable, it opts in to emulation, and says so.
set -eu

if [ "$(id -u)" != 0 ]; then
	exec sudo --preserve-env=RANGECTL_ACCEL,INSPECT_RANGES_IMAGE_CACHE env "PATH=$PATH" "$0" "$@"
fi

if [ -z "${RANGECTL_ACCEL:-}" ]; then
	status=0
	result=$("$(dirname "$0")/../bin/containerd-shim-range-v2" probe) || status=$?
	case $status in
	0) ;;
	3) # ExitNoKVM
		echo "KVM is absent or unusable here, so this runs under software emulation (RANGECTL_ACCEL=tcg)." >&2
		export RANGECTL_ACCEL=tcg
		;;
	*)
		echo "$result" >&2
		exit 1
		;;
	esac
fi
exec "$@"
