apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "berth.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
data: {{- include "berth.configFiles" . | trim | nindent 2 }}
