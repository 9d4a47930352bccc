# The replica db-0 waits for its volume on node-a, whose CPUs the pod web would like too.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local-ssd}
provisioner: topolvm.io
volumeBindingMode: WaitForFirstConsumer
parameters: {topolvm.io/device-class: ssd}
---
apiVersion: v1
kind: Node
metadata:
  name: node-a
  labels: {kubernetes.io/hostname: node-a}
  annotations: {capacity.topolvm.io/ssd: "536870912000"}
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data-db-0
  annotations: {volume.kubernetes.io/selected-node: node-a}
spec:
  storageClassName: local-ssd
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 100Gi}}
---
apiVersion: v1
kind: Pod
metadata: {name: db-0}
spec:
  schedulerName: berth
  containers:
    - name: db
      resources: {requests: {cpu: "6", memory: 8Gi}}
  volumes:
    - {name: data, persistentVolumeClaim: {claimName: data-db-0}}
---
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  containers:
    - name: web
      resources: {requests: {cpu: "4"}}
