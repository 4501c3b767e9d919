apiVersion: v1
kind: PersistentVolume
metadata:
  name: store
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 200Gi}
  hostPath: {path: STORE}
