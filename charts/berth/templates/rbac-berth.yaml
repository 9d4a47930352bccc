{{- if include "berth.runsBerth" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "berth.name" . }}
  labels: {{- include "berth.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  # Berth keeps its record of a placement in an annotation on the claim. Where the cluster has policies,
  # pvc-policy.yaml allows no change but to Berth's annotations.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, patch]
  # Wakes a refused pod, and nominates a reservation pod.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  {{- if or (eq .Values.mode "sidecar") .Values.allowBind }}
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  {{- end }}
  # Evicts a pod that another scheduler has bound into a tied pod's room.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  {{- if or (has (include "berth.nodeMarks" .) (list "all" "autoscaler-only")) (include "berth.hasMarksToRemove" .) }}
  # Berth marks nodes against scale-down. Where the cluster has policies, node-marks.yaml allows no other change.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  {{- end }}
  # A replica that is scaled away keeps no room.
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses]
    verbs: [list, watch]
  # The rest need not be installed. Berth starts to read them when they appear.
  - apiGroups: [local.openebs.io]
    resources: [lvmnodes]
    verbs: [list, watch]
  - apiGroups: [zfs.openebs.io]
    resources: [zfsnodes]
    verbs: [list, watch]
  - apiGroups: [topolvm.io, topolvm.cybozu.com]
    resources: [logicalvolumes]
    verbs: [list, watch]
  - apiGroups: [longhorn.io]
    resources: [nodes, replicas, settings]
    verbs: [list, watch]
  - apiGroups: [directpv.min.io]
    resources: [directpvdrives]
    verbs: [list, watch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents, volumesnapshots]
    verbs: [list, watch]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims, nodepools]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "berth.name" . }}
  labels: {{- include "berth.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "berth.name" . }}
{{ include "berth.subjects" . }}
{{- end }}
