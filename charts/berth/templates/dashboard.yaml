{{- if and .Values.monitoring.dashboard.enabled (include "berth.runsBerth" .) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "berth.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "berth.labels" . | fromYaml) .Values.monitoring.dashboard.labels | toYaml | nindent 4 }}
data:
  berth.json: | {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
