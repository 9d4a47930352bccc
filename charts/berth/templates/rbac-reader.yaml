{{- /* For the pipelines and people that run `berth plan` and the other commands that change nothing. */}}
{{- $subjects := dig "subjects" list (.Values.reader | default dict) }}
{{- $name := printf "%s-reader" (include "berth.name" .) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" . | nindent 4 }}
rules:
  {{- include "berth.readRules" . | nindent 2 }}
  # A node whose kubelet renews its Lease is not gone.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
{{- with $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects: {{- toYaml . | nindent 2 }}
{{- end }}
---
# The commands decide with the installed settings, and Berth puts them into its snapshots.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ include "berth.name" . }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
{{ include "berth.subjects" . }}
  {{- with $subjects }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
