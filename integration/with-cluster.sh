#!/bin/sh
# Runs a command, as root, on a Kubernetes cluster of one node that has rangectl installed. The cluster and the
# command have namespaces of their own, and a network with no way out. CLUSTER is the folder with the cluster's logs.
set -eu
root=$(realpath "$(dirname "$0")/..")
export PATH="$root/.tools/kubernetes/bin:$root/.tools/peers/bin:$PATH"

if [ -z "${CLUSTER:-}" ]; then
	CLUSTER=$(mktemp -d /tmp/rangectl-cluster-XXXXXX)
	export CLUSTER
	# The kubelet takes over the root of each hierarchy, so it gets one that is beneath our own cgroup.
	groups=$(while IFS=: read -r _ names path; do
		dir=/sys/fs/cgroup/${names#name=}
		[ ! -e "$dir/cgroup.procs" ] || echo "$dir$path/${CLUSTER##*/}"
	done </proc/self/cgroup)
	trap 'find $groups -depth -type d -exec rmdir {} + || true; rm -rf "$CLUSTER"' EXIT
	trap 'exit 1' INT TERM HUP
	for group in $groups; do
		mkdir "$group"
		[ ! -e "$group/cgroup.clone_children" ] || [ ! -e "$group/cpuset.mems" ] || for file in cpus mems; do
			cat "$group/../cpuset.$file" >"$group/cpuset.$file"
		done
	done
	# The store cannot reach Debian's archive from here.
	mkdir -p "$CLUSTER/store/cache/catalog"
	for name in debian-12 rangectl-builder; do
		XDG_STATE_HOME=$CLUSTER/outside INSPECT_RANGES_HOST=local RANGECTL_IDLE_S=1 "$root/bin/rangectl" images build $name
		cp -a "${INSPECT_RANGES_IMAGE_CACHE:-$HOME/.cache/rangectl}/catalog/$name"-* "$CLUSTER/store/cache/catalog"
	done
	sh -ec 'for group in $0; do echo 0 >"$group/cgroup.procs"; done; exec "$@"' "$groups" \
		unshare --net --mount --uts --ipc --cgroup --pid --mount-proc --kill-child "$0" "$@"
	exit
fi

cd "$CLUSTER"
hostname node
ip link set lo up
ip link add cni0 type bridge
ip address add 10.88.0.1/16 dev cni0
ip link set cni0 up
for dir in /run /var/lib /var/log /var/cache; do
	mkdir -p "node$dir"
	mount --bind "node$dir" "$dir"
done
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
	umount -l /sys/fs/cgroup
	mount -t cgroup2 cgroup2 /sys/fs/cgroup
	mkdir /sys/fs/cgroup/system
	echo 1 >/sys/fs/cgroup/system/cgroup.procs
else
	umount -l /sys/fs/cgroup
	mount -t tmpfs tmpfs /sys/fs/cgroup
	cut -d: -f2 /proc/self/cgroup | grep . | while read -r names; do
		mkdir "/sys/fs/cgroup/${names#name=}"
		mount -t cgroup -o "$(echo "$names" | sed 's/^name=/none,&/')" cgroup "/sys/fs/cgroup/${names#name=}"
	done
fi
# The kubelet sets these, and no namespace would keep that from the machine.
for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
	cat "/proc/sys/$setting" >"${setting##*/}"
	mount --bind "${setting##*/}" "/proc/sys/$setting"
done
mount --make-rshared /

cp -r "$root"/integration/cluster/node/* .
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=node -addext subjectAltName=IP:10.88.0.1,IP:127.0.0.1 -keyout key.pem -out ca.crt 2>/dev/null
for user in admin user; do
	token=$(openssl rand -hex 16)
	echo "$token,$user,$user,$([ $user = admin ] && echo system:masters || echo rangectl-users)" >>tokens.csv
	sed "s/TOKEN/$token/" kubeconfig.yaml >"$user.conf"
done
export KUBECONFIG="$CLUSTER/admin.conf"

start() {
	"$@" >"$1.log" 2>&1 </dev/null &
	echo $! >"$1.pid"
}
until_it_works() {
	for _ in $(seq 240); do
		! "$@" >last.log 2>&1 || return 0
		sleep 0.5
	done
	echo "the cluster did not start: $*" >&2
	tail -n 15 ./*.log >&2
	exit 1
}
ctr() { "$root/bin/ctr" --namespace k8s.io "$@" >/dev/null; }

start etcd --data-dir etcd --unsafe-no-fsync
start docker-registry serve registry.yaml
start containerd --config containerd.toml
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address 10.88.0.1 --service-cluster-ip-range 10.96.0.0/16 \
	--tls-cert-file ca.crt --tls-private-key-file key.pem --token-auth-file tokens.csv --authorization-mode RBAC \
	--service-account-issuer https://node --service-account-key-file ca.crt --service-account-signing-key-file key.pem \
	--kubelet-preferred-address-types InternalIP
until_it_works ctr version
"$root/.venv/bin/python" "$root/integration/cluster/pause.py" | ctr images import --local -
ctr images import --local --base-name registry.example.com/team/rangectl "$root/dist/rangectl-image.tar"
ctr images tag --local registry.example.com/team/rangectl:latest registry.example.com/team/rangectl:1
until_it_works kubectl get --raw /readyz
start kube-scheduler --kubeconfig admin.conf --leader-elect=false --secure-port 0
start kube-controller-manager --kubeconfig admin.conf --leader-elect=false --secure-port 0 --root-ca-file ca.crt \
	--service-account-private-key-file key.pem --flex-volume-plugin-dir flex
start kubelet --kubeconfig admin.conf --config kubelet.yaml --node-ip 10.88.0.1 --node-labels rangectl/node=true

mkdir -p examples rangectl/cluster
cp -r "$root/examples/cluster" examples
cp -r "$root/rangectl/cluster/manifests" rangectl/cluster
[ "${RANGECTL_ACCEL:-}" != tcg ] || sed -i 's/^# components/components/' examples/cluster/kustomization.yaml
sed "s,STORE,$CLUSTER/store," volume.yaml | kubectl apply -f - >/dev/null
kubectl apply -k install >/dev/null
kubectl --namespace ranges create secret generic rangectl-registry --from-file ca.crt >/dev/null
until_it_works kubectl --namespace ranges exec rangectl-store-0 -- true
until_it_works sh -c 'kubectl get node node -o "jsonpath={.status.allocatable}" | grep rangectl/tun'

cd "$root"
# The cluster has been told, and its clients need not be.
export CLUSTER_ACCEL="${RANGECTL_ACCEL:-kvm}"
unset RANGECTL_ACCEL
KUBECONFIG="$CLUSTER/user.conf" INSPECT_RANGES_HOST=k8s:ranges "$@"
