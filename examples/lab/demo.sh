#!/bin/sh
# Starts the lab, reaches a web server on its target from its attacker, and removes it.
set -eu
program=${1:-rangectl}
file=$(dirname "$0")/range.yaml

rangectl() {
	shown=
	for word; do
		case $word in *' '*) word="'$word'" ;; esac
		shown="$shown $word"
	done
	echo "\$ rangectl$shown" >&2
	"$program" "$@" </dev/null
}

rangectl build "$file"
name=$(rangectl up "$file")
trap 'rangectl down "$name"' EXIT
rangectl ls
rangectl exec "$name" web -- sh -c 'echo "Hello from $(hostname)" >/srv/index.html'
rangectl exec "$name" web -- systemd-run -q python3 -m http.server -d /srv 80
rangectl exec "$name" attacker -- curl -fs --retry 60 --retry-delay 1 --retry-connrefused http://10.91.10.10/
