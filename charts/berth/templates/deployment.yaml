{{- if ne .Values.mode "host" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "berth.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  {{- if eq .Values.mode "service" }}
  {{- /* Offers live in one process, so two Berths must not share a Service, not even during a rollout. */}}
  replicas: 1
  strategy:
    type: Recreate
  {{- else }}
  replicas: {{ .Values.scheduler.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  {{- end }}
  selector:
    matchLabels: {{- include "berth.selectorLabels" . | nindent 6 }}
  template: {{- include "berth.podTemplate" . | nindent 4 }}
{{- end }}
