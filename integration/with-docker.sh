#!/bin/sh
# Runs a command, as root, beside a Docker daemon that has its own data and a network with no way out.
set -eu
peers=$(realpath "$(dirname "$0")/../.tools/peers")
dir=$(mktemp -d /tmp/rangectl-docker-XXXXXX)
export PATH="$peers/bin:$PATH" DOCKER_HOST="unix://$dir/docker.sock" DOCKER_CONFIG="$dir/config"
mkdir "$DOCKER_CONFIG"
ln -s "$peers/cli-plugins" "$DOCKER_CONFIG"
echo '{}' >"$dir/daemon.json"

# With a /run of its own it finds no other containerd, and its containers end with its PID namespace.
unshare --net --mount --pid --mount-proc --kill-child sh -ec '
	mount -t tmpfs tmpfs /run
	ip link set lo up
	dockerd --config-file "$0/daemon.json" --data-root "$0/data" --host "$DOCKER_HOST" & wait' "$dir" >"$dir/log" 2>&1 </dev/null &
daemon=$!
trap 'kill -9 $daemon 2>/dev/null || true; wait $daemon 2>/dev/null || true; rm -rf "$dir" 2>/dev/null || { sleep 1; rm -rf "$dir"; }' EXIT
trap 'exit 1' INT TERM HUP

for _ in $(seq 600); do
	if docker version >/dev/null 2>&1; then
		"$@"
		exit
	fi
	kill -0 $daemon 2>/dev/null || break
	sleep 0.1
done
echo "dockerd did not start:" >&2
tail -20 "$dir/log" >&2
exit 1
