{{- /* Not system-cluster-critical, which some clusters allow only in kube-system. */}}
{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "berth.name" . }}
  labels: {{- include "berth.labels" . | nindent 4 }}
value: 1000000000
description: Keeps Berth running when nodes are full, since other pods wait for it.
{{- end }}
