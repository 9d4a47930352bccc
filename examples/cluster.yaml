# Three nodes with TopoLVM, and a database whose second replica is waiting for a node.
#
#   node-a holds the volume of db-0, whose pod is restarting.
#   node-b is nearly full.
#   node-c has room.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local-ssd
provisioner: topolvm.io
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
parameters:
  topolvm.io/device-class: ssd
---
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-a
      labels: {kubernetes.io/hostname: node-a, topology.topolvm.io/node: node-a}
      annotations: {capacity.topolvm.io/ssd: "429496729600"} # 400Gi free
    status:
      allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-b
      labels: {kubernetes.io/hostname: node-b, topology.topolvm.io/node: node-b}
      annotations: {capacity.topolvm.io/ssd: "53687091200"} # 50Gi free
    status:
      allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-c
      labels: {kubernetes.io/hostname: node-c, topology.topolvm.io/node: node-c}
      annotations: {capacity.topolvm.io/ssd: "536870912000"} # 500Gi free
    status:
      allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: pv-db-0
spec:
  storageClassName: local-ssd
  capacity: {storage: 100Gi}
  persistentVolumeReclaimPolicy: Delete
  claimRef: {namespace: default, name: data-db-0}
  csi: {driver: topolvm.io, volumeHandle: db-0}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{key: topology.topolvm.io/node, operator: In, values: [node-a]}]
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: pv-archive
spec:
  storageClassName: local-ssd
  capacity: {storage: 450Gi}
  persistentVolumeReclaimPolicy: Delete
  claimRef: {namespace: default, name: archive}
  csi: {driver: topolvm.io, volumeHandle: archive}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{key: topology.topolvm.io/node, operator: In, values: [node-b]}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: archive
spec:
  storageClassName: local-ssd
  volumeName: pv-archive
  resources: {requests: {storage: 450Gi}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data-db-0
spec:
  storageClassName: local-ssd
  volumeName: pv-db-0
  resources: {requests: {storage: 100Gi}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data-db-1
spec:
  storageClassName: local-ssd
  resources: {requests: {storage: 100Gi}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
spec:
  replicas: 2
  template:
    metadata:
      labels: {app: db}
    spec:
      schedulerName: berth
      containers:
        - name: db
          resources: {requests: {cpu: "2", memory: 8Gi}}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: {app: db}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        storageClassName: local-ssd
        resources: {requests: {storage: 100Gi}}
---
apiVersion: v1
kind: Pod
metadata:
  name: db-0
  labels: {app: db}
spec:
  schedulerName: berth
  containers:
    - name: db
      resources: {requests: {cpu: "2", memory: 8Gi}}
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector: {matchLabels: {app: db}}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: data-db-0}
---
apiVersion: v1
kind: Pod
metadata:
  name: db-1
  labels: {app: db}
spec:
  schedulerName: berth
  containers:
    - name: db
      resources: {requests: {cpu: "2", memory: 8Gi}}
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector: {matchLabels: {app: db}}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: data-db-1}
