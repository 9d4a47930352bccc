# How Berth runs.
#   sidecar  A second scheduler, with Berth beside it. Works on any cluster; pods opt in by `schedulerName`.
#   bypass   That scheduler without Berth: the way back for pods that still name it.
#   service  One Berth behind a Service, for the cluster's own scheduler.
#   host     One Berth on the loopback interface of each control-plane node, for the cluster's own scheduler.
mode: sidecar

# A release's chart names that release's image here. For the chart in the source, build one from the Dockerfile.
image:
  repository: berth
  # Defaults to the chart's appVersion.
  tag: ""
  # "sha256:..."; wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent

# For both images, as in a pod: [{name: my-secret}].
imagePullSecrets: []

# Berth's configuration file, passed to --config as it is. Berth checks it when it starts.
config: {}
#  headroom: 5%
#  classes:
#    fast: {strategy: pack}

log:
  level: info
  # text or json.
  format: text

# Of Berth's container. Memory grows with the number of nodes, pods and claims.
resources:
  requests:
    cpu: 100m
    memory: 192Mi
  limits:
    memory: 512Mi

ports:
  # The scheduler's calls and /v1, over HTTPS.
  extender: 8443
  # Probes and metrics, over HTTP.
  ops: 8081

# For the listeners that are not on loopback. Use "::" where pods have IPv6 addresses.
listenAddress: 0.0.0.0

# The second scheduler, in the modes sidecar and bypass.
scheduler:
  # What pods put in `schedulerName`.
  name: berth
  # One leads, and the others stand by.
  replicas: 2
  image:
    repository: registry.k8s.io/kube-scheduler
    # Defaults to the cluster's version at the time of the install or upgrade.
    tag: ""
    digest: ""
    pullPolicy: IfNotPresent
  # How much Berth's score counts. At 1 it spans 0 to 100, like one built-in plugin of weight 1.
  weight: 1
  # Such as --v=2 or --feature-gates=...
  extraArgs: []
  # No limit, because the scheduler's memory grows with every pod in the cluster.
  resources:
    requests:
      cpu: 100m
      memory: 256Mi

# Pods in Berth's namespace that never run. They hold a restarting pod's CPU, memory and ports against other
# schedulers, and across a restart of Berth. `config.roomHold` says for how long.
reservationPods:
  # Without them Berth may create no pod, and holds room only against the scheduler that calls it.
  enabled: true
  # Schedulers that share the nodes and do not call Berth. The mode sidecar adds default-scheduler.
  otherSchedulers: []

# Mark nodes that hold local data, so that neither cluster-autoscaler nor Karpenter scales them down. Berth gets the
# right to patch nodes, which a ValidatingAdmissionPolicy confines to the marks. A cluster without that API, as 1.29 is
# by default, gets no marks unless nodeAutoscaler is set. false takes Berth's marks off, and the next upgrade withdraws the
# right. Without that API, or with `helm template`, the right goes at once and the marks stay.
markNodes: true

# cluster-autoscaler or karpenter. Berth then asks it for a node when disks are full, which needs reservationPods.
# On a cluster without ValidatingAdmissionPolicy, this also lets markNodes set that autoscaler's mark, with a right to
# patch nodes that nothing confines. See docs/operations.md.
nodeAutoscaler: ""

# The chart makes the roles NAME-reader, which allow the commands that change nothing, such as `berth plan`.
reader:
  # Who gets them, as in a RoleBinding: [{kind: ServiceAccount, namespace: ci, name: deployer}].
  subjects: []

# A CronJob that lets replicas be rebuilt once their Node has been deleted. It takes only workloads with the annotation
# berth.scheduler/replicated: "true", never a last copy, and keeps their old volumes. Its own account may delete claims.
releaseLostNodes:
  enabled: false
  # How long a Node must have been gone.
  goneFor: 1h
  # It does nothing while several nodes are gone or silent, and are over this share of the nodes with local data.
  maxGonePercent: 20
  schedule: "*/5 * * * *"

# By default Berth's calls queue in the API server with those of every other service account. This moves them to the
# priority level of the cluster's own scheduler.
flowSchema:
  enabled: false
  priorityLevel: workload-high

# In the modes sidecar and bypass: send new pods of labelled namespaces to the second scheduler.
# Needs MutatingAdmissionPolicy, which Kubernetes 1.34 has but turns off by default.
admissionPolicy:
  enabled: false
  # A namespace opts in by giving this label the value "true".
  namespaceLabel: berth.scheduler/enabled

# In the modes service and host: Berth's certificate, and who may call it. Choose one of the two sources.
# In the mode sidecar Berth makes its own certificates, which never leave the pod.
tls:
  # A Secret with tls.crt, tls.key, and in ca.crt the authority of the scheduler's client certificate.
  existingSecret: ""
  certManager:
    enabled: false
    # An issuer that fills in ca.crt, such as {kind: ClusterIssuer, name: internal}. By default the chart makes its own.
    issuerRef: {}
    # Of the scheduler's certificate, which has to be copied to the control plane again after each renewal.
    clientDuration: 8760h
  # The common names or DNS names that a client certificate may have.
  clientNames: [kube-scheduler]

# In the modes service and host: give Berth the right to bind pods, which `berth scheduler-config --required` needs.
allowBind: false

# In the mode service.
service:
  type: ClusterIP
  # A scheduler on the host's network cannot resolve Service names. A fixed address outlives a reinstall.
  clusterIP: ""
  annotations: {}

# In the modes service and host: also answer in TopoLVM's extender protocol, over plain HTTP and to any caller.
topolvm:
  enabled: false
  port: 9251
  # For a Service of type NodePort or LoadBalancer.
  nodePort: null

# Limits who can reach the pods. Both lists hold NetworkPolicy peers. Not for the mode host.
networkPolicy:
  enabled: false
  # Required in the mode service. For a scheduler on the host's network: [{ipBlock: {cidr: 10.0.0.0/28}}].
  schedulerFrom: []
  # Empty admits everyone to the probes and metrics.
  metricsFrom: []

# Left out in the mode bypass. `labels` are what your Prometheus or Grafana selects by.
monitoring:
  # Needs the Prometheus Operator.
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  # Needs the Prometheus Operator. The rules are in files/alerts.yaml.
  alerts:
    enabled: false
    labels: {}
    # The URL at which you serve docs/runbooks.md. Each alert links to its section there.
    runbooks: ""
  # A ConfigMap with files/dashboard.json, for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

# One user for both containers: the scheduler's image would run as root, and must read the key that Berth writes.
# Left out on OpenShift, which assigns a user to the whole pod.
runAsUser: 65532

# By default the chart makes a class with the highest priority that is not reserved for the system.
priorityClassName: ""

# Replaces the default: apart from each other where possible or, in the mode host, on the control-plane nodes.
affinity: {}
nodeSelector: {}
# The mode host adds one for the control-plane taint.
tolerations: []
podAnnotations: {}
podLabels: {}
