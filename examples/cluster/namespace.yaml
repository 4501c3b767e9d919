apiVersion: v1
kind: Namespace
metadata:
  name: ranges
  labels:
    # The Pods are not privileged, but no stricter level allows their capabilities or the node's cache.
    pod-security.kubernetes.io/enforce: privileged
