apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rangectl-user
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
  - {apiGroups: [""], resources: [podtemplates], resourceNames: [rangectl], verbs: [get]}
  # A lease is a Job that runs nothing.
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rangectl-users
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rangectl-user}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: rangectl-users}
---
# Clients come through the API server and the kubelet, so nothing need connect to a Pod.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rangectl
spec:
  podSelector:
    matchExpressions: [{key: rangectl/role, operator: Exists}]
  policyTypes: [Ingress]
