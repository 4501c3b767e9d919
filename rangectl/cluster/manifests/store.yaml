# The engine that keeps the namespace's images and snapshots. It boots nothing.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rangectl-store
spec:
  selector:
    matchLabels: {rangectl/role: store}
  template:
    metadata:
      labels: {rangectl/role: store}
    spec:
      nodeSelector: {rangectl/node: "true"}
      tolerations: [{key: rangectl/node, operator: Exists}]
      automountServiceAccountToken: false
      enableServiceLinks: false
      dnsPolicy: Default
      containers:
        - name: engine
          image: rangectl
          imagePullPolicy: IfNotPresent
          command: [rangectl-pod, store]
          envFrom: [{configMapRef: {name: rangectl}}]
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {memory: 512Mi}
          securityContext:
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            appArmorProfile: {type: Unconfined}
            capabilities:
              drop: [ALL]
              # It unpacks layers with their owners, devices and attributes, and mounts them to pack them.
              add: [SYS_ADMIN, SYS_CHROOT, CHOWN, DAC_OVERRIDE, FOWNER, FSETID, MKNOD, SETFCAP, SETUID, SETGID]
          volumeMounts:
            - {name: data, mountPath: /var/cache/rangectl, subPath: cache}
            - {name: data, mountPath: /var/lib/state, subPath: state}
            - {name: registry, mountPath: /etc/containerd/certs.d/_default, readOnly: true}
      volumes:
        - {name: registry, secret: {secretName: rangectl-registry, optional: true}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 200Gi}
