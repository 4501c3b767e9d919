#!/bin/sh
# Writes the engine's image as an OCI archive. Run as root: build.sh BIN WORK ARCHIVE PACKAGE...
# Debian's layer is kept in WORK; remove that folder to get the archive's updates.
set -eu
bin=$1 work=$2 archive=$3
shift 3
mkdir -p "$work" "$(dirname "$archive")"
out=$(mktemp -d "$work/draft.XXXXXX")
trap 'rm -rf "$out"' EXIT

if [ ! -e "$work/debian.tar" ]; then
	mmdebstrap --variant=essential --mode=root --keyring="$(dirname "$0")/../../../images/debian-archive.gpg" \
		--dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
		--include="apt ca-certificates gpg mount tini $*" bookworm "$out/debian.tar"
	mv "$out/debian.tar" "$work"
fi

# The probe fetches the guests' kernel and the emulator.
if ! result=$(INSPECT_RANGES_IMAGE_CACHE=$work/cache RANGECTL_ACCEL=tcg "$bin/containerd-shim-range-v2" probe); then
	echo "$result" >&2
	exit 1
fi
rm -rf "$work/cache/jails"
tar -C "$work/cache" --sort=name --transform='s,^,usr/share/rangectl/,S' -cf "$out/kernel.tar" kernel
mkdir -p "$out/root/usr/local/bin" "$out/layout/blobs/sha256"
install "$bin"/* "$(dirname "$0")/rangectl-pod" "$out/root/usr/local/bin"
tar -C "$out/root" -cf "$out/programs.tar" usr

digest() { sha256sum "$1" | cut -d' ' -f1; }
# Adds a file as a blob of a media type, and prints the fields of its descriptor.
blob() {
	sum=$(digest "$1")
	printf '"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%s' "$2" "$sum" "$(stat -c %s "$1")"
	mv "$1" "$out/layout/blobs/sha256/$sum"
}
layers='' diffs=''
for layer in "$work/debian.tar" "$out/kernel.tar" "$out/programs.tar"; do
	gzip --fast --no-name <"$layer" >"$out/blob"
	layers="$layers,{$(blob "$out/blob" layer.v1.tar+gzip)}" diffs="$diffs,\"sha256:$(digest "$layer")\""
done
printf '{"os":"linux","architecture":"amd64","config":{"Env":["PATH=%s"],"Cmd":["rangectl"]},"rootfs":{"type":"layers","diff_ids":[%s]}}' \
	/usr/local/bin:/usr/sbin:/usr/bin "${diffs#,}" >"$out/config"
printf '{"schemaVersion":2,"mediaType":"application/vnd.oci.image.manifest.v1+json","config":{%s},"layers":[%s]}' \
	"$(blob "$out/config" config.v1+json)" "${layers#,}" >"$out/manifest"
printf '{"schemaVersion":2,"manifests":[{%s,"annotations":{"org.opencontainers.image.ref.name":"latest"}}]}' \
	"$(blob "$out/manifest" manifest.v1+json)" >"$out/layout/index.json"
echo '{"imageLayoutVersion":"1.0.0"}' >"$out/layout/oci-layout"
tar -C "$out/layout" -cf "$archive" oci-layout index.json blobs
echo "The image is in $archive."
