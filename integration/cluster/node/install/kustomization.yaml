namespace: ranges
resources: [../examples/cluster]
configMapGenerator:
  - name: rangectl
    behavior: merge
    literals:
      - RANGECTL_REPOSITORY=10.88.0.1:5000/cache
      # The second stands for a Service network that is not private.
      - RANGECTL_CLUSTER_NETWORKS=10.0.0.0/8 203.0.113.0/24
