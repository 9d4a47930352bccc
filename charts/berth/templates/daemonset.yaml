{{- if eq .Values.mode "host" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "berth.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "berth.selectorLabels" . | nindent 6 }}
  template: {{- include "berth.podTemplate" . | nindent 4 }}
{{- end }}
