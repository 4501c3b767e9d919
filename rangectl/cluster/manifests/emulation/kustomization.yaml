# For nodes with no KVM. Emulation is slow, and is no security boundary.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - {name: rangectl, behavior: merge, literals: [RANGECTL_ACCEL=tcg]}
patches:
  - target: {kind: PodTemplate}
    patch: |
      - {op: remove, path: /template/spec/containers/0/resources/limits/rangectl~1kvm}
