{{- if and .Values.monitoring.alerts.enabled (include "berth.runsBerth" .) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "berth.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "berth.labels" . | fromYaml) .Values.monitoring.alerts.labels | toYaml | nindent 4 }}
{{- $runbooks := .Values.monitoring.alerts.runbooks | default "docs/runbooks.md" }}
spec: {{- .Files.Get "files/alerts.yaml" | replace "docs/runbooks.md" $runbooks | trim | nindent 2 }}
{{- end }}
