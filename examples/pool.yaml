# Three old nodes with a replica each, and three new ones. Try: berth evacuate pool=old --from examples/pool.yaml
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
  name: old-1
  labels: {kubernetes.io/hostname: old-1, pool: old}
  annotations: {capacity.topolvm.io/ssd: "429496729600"}
status: {allocatable: {cpu: "16", memory: 64Gi, pods: "110"}}
---
apiVersion: v1
kind: Node
metadata:
  name: old-2
  labels: {kubernetes.io/hostname: old-2, pool: old}
  annotations: {capacity.topolvm.io/ssd: "429496729600"}
status: {allocatable: {cpu: "16", memory: 64Gi, pods: "110"}}
---
apiVersion: v1
kind: Node
metadata:
  name: old-3
  labels: {kubernetes.io/hostname: old-3, pool: old}
  annotations: {capacity.topolvm.io/ssd: "429496729600"}
status: {allocatable: {cpu: "16", memory: 64Gi, pods: "110"}}
---
apiVersion: v1
kind: Node
metadata:
  name: new-1
  labels: {kubernetes.io/hostname: new-1, pool: new}
  annotations: {capacity.topolvm.io/ssd: "1073741824000"}
status: {allocatable: {cpu: "16", memory: 64Gi, pods: "110"}}
---
apiVersion: v1
kind: Node
metadata:
  name: new-2
  labels: {kubernetes.io/hostname: new-2, pool: new}
  annotations: {capacity.topolvm.io/ssd: "1073741824000"}
status: {allocatable: {cpu: "16", memory: 64Gi, pods: "110"}}
---
apiVersion: v1
kind: Node
metadata:
  name: new-3
  labels: {kubernetes.io/hostname: new-3, pool: new}
  annotations: {capacity.topolvm.io/ssd: "1073741824000"}
status: {allocatable: {cpu: "16", memory: 64Gi, pods: "110"}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, annotations: {berth.scheduler/replicated: "true"}}
spec:
  replicas: 3
  template: {metadata: {labels: {app: db}}, spec: {schedulerName: berth}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {storageClassName: local-ssd, resources: {requests: {storage: 600Gi}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: db}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: db}}}
---
apiVersion: v1
kind: Pod
metadata: {name: db-0, labels: {app: db}, ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db}]}
spec: {schedulerName: berth, nodeName: old-1, volumes: [{name: data, persistentVolumeClaim: {claimName: data-db-0}}]}
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data-db-0}
spec: {storageClassName: local-ssd, volumeName: pv-0, resources: {requests: {storage: 600Gi}}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-0}
spec:
  storageClassName: local-ssd
  capacity: {storage: 600Gi}
  claimRef: {namespace: default, name: data-db-0}
  csi: {driver: topolvm.io}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [old-1]}]}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: db-1, labels: {app: db}, ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db}]}
spec: {schedulerName: berth, nodeName: old-2, volumes: [{name: data, persistentVolumeClaim: {claimName: data-db-1}}]}
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data-db-1}
spec: {storageClassName: local-ssd, volumeName: pv-1, resources: {requests: {storage: 600Gi}}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-1}
spec:
  storageClassName: local-ssd
  capacity: {storage: 600Gi}
  claimRef: {namespace: default, name: data-db-1}
  csi: {driver: topolvm.io}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [old-2]}]}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: db-2, labels: {app: db}, ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db}]}
spec: {schedulerName: berth, nodeName: old-3, volumes: [{name: data, persistentVolumeClaim: {claimName: data-db-2}}]}
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data-db-2}
spec: {storageClassName: local-ssd, volumeName: pv-2, resources: {requests: {storage: 600Gi}}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-2}
spec:
  storageClassName: local-ssd
  capacity: {storage: 600Gi}
  claimRef: {namespace: default, name: data-db-2}
  csi: {driver: topolvm.io}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [old-3]}]}]}}
