# Three zones, some months on: a full pool, a claim that a scale-down left, and node-c3, which is gone with a replica.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local-ssd}
provisioner: topolvm.io
parameters: {topolvm.io/device-class: ssd}
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
---
apiVersion: v1
kind: Node
metadata:
  name: node-a1
  labels: {kubernetes.io/hostname: node-a1, topology.kubernetes.io/zone: zone-a}
  annotations: {capacity.topolvm.io/ssd: "21474836480"}
status: {allocatable: {cpu: "16", memory: 64Gi, pods: "110"}}
---
apiVersion: v1
kind: Node
metadata:
  name: node-a2
  labels: {kubernetes.io/hostname: node-a2, topology.kubernetes.io/zone: zone-a}
  annotations: {capacity.topolvm.io/ssd: "751619276800"}
status: {allocatable: {cpu: "16", memory: 64Gi, pods: "110"}}
---
apiVersion: v1
kind: Node
metadata:
  name: node-b1
  labels: {kubernetes.io/hostname: node-b1, topology.kubernetes.io/zone: zone-b}
  annotations: {capacity.topolvm.io/ssd: "644245094400"}
status: {allocatable: {cpu: "16", memory: 64Gi, pods: "110"}}
---
apiVersion: v1
kind: Node
metadata:
  name: node-b2
  labels: {kubernetes.io/hostname: node-b2, topology.kubernetes.io/zone: zone-b}
  annotations: {capacity.topolvm.io/ssd: "644245094400"}
status: {allocatable: {cpu: "16", memory: 64Gi, pods: "110"}}
---
apiVersion: v1
kind: Node
metadata:
  name: node-c1
  labels: {kubernetes.io/hostname: node-c1, topology.kubernetes.io/zone: zone-c}
  annotations: {capacity.topolvm.io/ssd: "644245094400"}
status: {allocatable: {cpu: "16", memory: 64Gi, pods: "110"}}
---
apiVersion: v1
kind: Node
metadata:
  name: node-c2
  labels: {kubernetes.io/hostname: node-c2, topology.kubernetes.io/zone: zone-c}
  annotations: {capacity.topolvm.io/ssd: "1073741824000"}
status: {allocatable: {cpu: "16", memory: 64Gi, pods: "110"}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: kafka}
spec:
  replicas: 3
  selector: {matchLabels: {app: kafka}}
  template:
    metadata: {labels: {app: kafka}}
    spec:
      schedulerName: berth
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {app: kafka}}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {storageClassName: local-ssd, resources: {requests: {storage: 400Gi}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: pg}
spec:
  replicas: 2
  selector: {matchLabels: {app: pg}}
  template:
    metadata: {labels: {app: pg}}
    spec:
      schedulerName: berth
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: pg}}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {storageClassName: local-ssd, resources: {requests: {storage: 300Gi}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data-kafka-0}
spec: {storageClassName: local-ssd, volumeName: pv-0, resources: {requests: {storage: 400Gi}}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-0}
spec:
  storageClassName: local-ssd
  capacity: {storage: 400Gi}
  claimRef: {namespace: default, name: data-kafka-0}
  csi: {driver: topolvm.io}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node-a1]}]}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: kafka-0, labels: {app: kafka}, ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: kafka}]}
spec:
  schedulerName: berth
  nodeName: node-a1
  volumes: [{name: data, persistentVolumeClaim: {claimName: data-kafka-0}}]
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {app: kafka}}}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data-kafka-1}
spec: {storageClassName: local-ssd, volumeName: pv-1, resources: {requests: {storage: 400Gi}}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-1}
spec:
  storageClassName: local-ssd
  capacity: {storage: 400Gi}
  claimRef: {namespace: default, name: data-kafka-1}
  csi: {driver: topolvm.io}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node-b1]}]}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: kafka-1, labels: {app: kafka}, ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: kafka}]}
spec:
  schedulerName: berth
  nodeName: node-b1
  volumes: [{name: data, persistentVolumeClaim: {claimName: data-kafka-1}}]
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {app: kafka}}}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data-kafka-2}
spec: {storageClassName: local-ssd, volumeName: pv-2, resources: {requests: {storage: 400Gi}}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-2}
spec:
  storageClassName: local-ssd
  capacity: {storage: 400Gi}
  claimRef: {namespace: default, name: data-kafka-2}
  csi: {driver: topolvm.io}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node-c1]}]}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: kafka-2, labels: {app: kafka}, ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: kafka}]}
spec:
  schedulerName: berth
  nodeName: node-c1
  volumes: [{name: data, persistentVolumeClaim: {claimName: data-kafka-2}}]
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {app: kafka}}}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data-kafka-3}
spec: {storageClassName: local-ssd, volumeName: pv-3, resources: {requests: {storage: 400Gi}}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-3}
spec:
  storageClassName: local-ssd
  capacity: {storage: 400Gi}
  claimRef: {namespace: default, name: data-kafka-3}
  csi: {driver: topolvm.io}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node-b2]}]}]}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: archive}
spec: {storageClassName: local-ssd, volumeName: pv-4, resources: {requests: {storage: 580Gi}}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-4}
spec:
  storageClassName: local-ssd
  capacity: {storage: 580Gi}
  claimRef: {namespace: default, name: archive}
  csi: {driver: topolvm.io}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node-a1]}]}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: backup, labels: {app: backup}}
spec:
  schedulerName: berth
  nodeName: node-a1
  volumes: [{name: data, persistentVolumeClaim: {claimName: archive}}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data-pg-0}
spec: {storageClassName: local-ssd, volumeName: pv-5, resources: {requests: {storage: 300Gi}}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-5}
spec:
  storageClassName: local-ssd
  capacity: {storage: 300Gi}
  claimRef: {namespace: default, name: data-pg-0}
  csi: {driver: topolvm.io}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node-a2]}]}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: pg-0, labels: {app: pg}, ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: pg}]}
spec:
  schedulerName: berth
  nodeName: node-a2
  volumes: [{name: data, persistentVolumeClaim: {claimName: data-pg-0}}]
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: pg}}}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data-pg-1}
spec: {storageClassName: local-ssd, volumeName: pv-6, resources: {requests: {storage: 300Gi}}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-6}
spec:
  storageClassName: local-ssd
  capacity: {storage: 300Gi}
  claimRef: {namespace: default, name: data-pg-1}
  csi: {driver: topolvm.io}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node-c3]}]}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: pg-1, labels: {app: pg}, ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: pg}]}
spec:
  schedulerName: berth
  volumes: [{name: data, persistentVolumeClaim: {claimName: data-pg-1}}]
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: pg}}}]
