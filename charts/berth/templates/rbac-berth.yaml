{{- if include "berth.runsBerth" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "berth.name" . }}
  labels: {{- include "berth.labels" . | nindent 4 }}
rules:
  {{- include "berth.readRules" . | nindent 2 }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  # Berth keeps its record of a placement in an annotation on the claim. Where the cluster has policies,
  # pvc-policy.yaml allows no change but to Berth's annotations.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, patch]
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
