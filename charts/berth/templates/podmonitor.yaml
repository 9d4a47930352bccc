{{- if and .Values.monitoring.podMonitor.enabled (include "berth.runsBerth" .) }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "berth.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "berth.labels" . | fromYaml) .Values.monitoring.podMonitor.labels | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "berth.selectorLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: ops
      path: /metrics
      interval: {{ .Values.monitoring.podMonitor.interval }}
{{- end }}
