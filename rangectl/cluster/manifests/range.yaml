# A client makes each range's Pod from this, adding the range's CPUs and memory as its requests.
apiVersion: v1
kind: PodTemplate
metadata:
  name: rangectl
template:
  metadata:
    annotations:
      cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
  spec:
    nodeSelector: {rangectl/node: "true"}
    tolerations: [{key: rangectl/node, operator: Exists}]
    automountServiceAccountToken: false
    enableServiceLinks: false
    # The node's resolver, since guests' questions are passed on to it and the cluster's would name its Services.
    dnsPolicy: Default
    restartPolicy: Never
    terminationGracePeriodSeconds: 1
    containers:
      - name: engine
        image: rangectl
        imagePullPolicy: IfNotPresent
        command: [rangectl-pod, range]
        envFrom: [{configMapRef: {name: rangectl}}]
        terminationMessagePolicy: FallbackToLogsOnError
        resources:
          limits: {rangectl/kvm: 1, rangectl/tun: 1}
        securityContext:
          readOnlyRootFilesystem: true
          seccompProfile: {type: RuntimeDefault}
          # The default profile forbids every mount.
          appArmorProfile: {type: Unconfined}
          capabilities:
            drop: [ALL]
            add:
              - SYS_ADMIN # namespaces and cgroups
              - NET_ADMIN # bridges, taps and rules
              - NET_RAW # DHCP and captures
              - NET_BIND_SERVICE # DHCP and DNS
              - SYS_CHROOT # these four make each QEMU's jail
              - SETUID
              - SETGID
              - SETPCAP
              - KILL # these three are for a QEMU that has another uid
              - SYS_PTRACE
              - DAC_OVERRIDE
        volumeMounts:
          - {name: cache, mountPath: /var/cache/rangectl}
          - {name: scratch, mountPath: /var/lib/state}
          - {name: registry, mountPath: /etc/containerd/certs.d/_default, readOnly: true}
    volumes:
      - {name: cache, hostPath: {path: /var/cache/rangectl, type: DirectoryOrCreate}}
      - {name: scratch, emptyDir: {}}
      - {name: registry, secret: {secretName: rangectl-registry, optional: true}}
