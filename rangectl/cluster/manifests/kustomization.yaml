# A base: examples/cluster gives it a namespace, an image and a repository.
resources: [access.yaml, range.yaml, store.yaml, devices.yaml]
configMapGenerator:
  - name: rangectl
    options: {disableNameSuffixHash: true}
    literals:
      # No guest reaches these. Add the cluster's Pod, Service and node networks if they lie elsewhere.
      - RANGECTL_CLUSTER_NETWORKS=10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10
      # Kubernetes does the admission.
      - RANGECTL_CPU_OVERCOMMIT=1000
      - RANGECTL_MEMORY_OVERCOMMIT=1000
      - XDG_STATE_HOME=/var/lib/state
      - INSPECT_RANGES_IMAGE_CACHE=/var/cache/rangectl
      - DOCKER_CONFIG=/etc/containerd/certs.d/_default
