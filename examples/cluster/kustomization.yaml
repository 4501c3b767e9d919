# Change the two names of the registry, and run: kubectl apply -k examples/cluster
namespace: ranges
resources: [namespace.yaml, ../../rangectl/cluster/manifests]
images:
  - {name: rangectl, newName: registry.example.com/team/rangectl, newTag: "1"}
configMapGenerator:
  - {name: rangectl, behavior: merge, literals: [RANGECTL_REPOSITORY=registry.example.com/team/range-cache]}
# For nodes with no KVM:
# components: [../../rangectl/cluster/manifests/emulation]
