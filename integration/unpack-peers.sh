#!/bin/sh
# Unpacks Debian's Docker, Compose, registry and kernel into a folder, with the programs in its bin.
set -eu
peers=$(realpath -m "$1")
keyring=$(realpath "$(dirname "$0")/../images/debian-archive.gpg")
rm -rf "$peers"
mkdir -p "$peers.draft"
trap 'rm -rf "$peers.draft"' EXIT
cd "$peers.draft"

unpack() {
	mmdebstrap --quiet --variant=extract --mode=root --keyring="$keyring" --include="$2" "$1" "$1"
}
# Debian 12's Docker is too old for Inspect.
unpack trixie docker.io,docker-cli,docker-compose,docker-buildx,docker-registry,runc
unpack bookworm linux-image-cloud-amd64

mkdir -p out/bin
(cd trixie/usr && cp -L sbin/dockerd sbin/docker-proxy bin/docker bin/containerd bin/containerd-shim-runc-v2 bin/docker-registry ../../out/bin)
cp trixie/usr/bin/tini-static out/bin/docker-init
# In an exec, Debian 12's runc loses a race with its Go runtime, which raises the soft nofile limit to the hard one
# (runc issue 4195). Debian 13's has the fix, and needs Debian 13's C library.
mkdir out/lib
(cd trixie/usr/lib/x86_64-linux-gnu && cp -L ld-linux-x86-64.so.2 libc.so.6 libseccomp.so.2 ../../../../out/lib)
patchelf --set-interpreter "$peers/lib/ld-linux-x86-64.so.2" --set-rpath "$peers/lib" --output out/bin/runc trixie/usr/sbin/runc
cp -rL trixie/usr/libexec/docker/cli-plugins out
# A kernel as it is packaged, for a disk that boots by itself.
mkdir out/kernel
cp bookworm/boot/vmlinuz-* out/kernel/vmlinuz
find bookworm/lib/modules/ \( -name 'virtio*.ko' -o -name '*failover.ko' \) -exec cp {} out/kernel \;
mv out "$peers"
