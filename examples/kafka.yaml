# Three brokers that each need a node of their own, for `berth plan -f examples/kafka.yaml --from examples/cluster.yaml`.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kafka
spec:
  replicas: 3
  serviceName: kafka
  selector:
    matchLabels: {app: kafka}
  template:
    metadata:
      labels: {app: kafka}
    spec:
      schedulerName: berth
      containers:
        - name: kafka
          image: apache/kafka
          resources: {requests: {cpu: "2", memory: 8Gi}}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: {app: kafka}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        storageClassName: local-ssd
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 200Gi}}
