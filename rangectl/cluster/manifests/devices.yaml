# Offers each node's /dev/kvm and /dev/net/tun as resources, so that a range's Pod need not be privileged.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rangectl-devices
spec:
  selector:
    matchLabels: {rangectl/role: devices}
  template:
    metadata:
      labels: {rangectl/role: devices}
    spec:
      nodeSelector: {rangectl/node: "true"}
      tolerations: [{key: rangectl/node, operator: Exists}]
      automountServiceAccountToken: false
      containers:
        - name: plugin
          image: rangectl
          imagePullPolicy: IfNotPresent
          command: [range-cluster, devices]
          resources:
            requests: {memory: 32Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: devices, mountPath: /node/dev, readOnly: true}
      volumes:
        - {name: plugins, hostPath: {path: /var/lib/kubelet/device-plugins}}
        - {name: devices, hostPath: {path: /dev}}
