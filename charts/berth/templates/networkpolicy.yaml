{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "berth.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "berth.selectorLabels" . | nindent 6 }}
  {{- /* Egress stays open: the chart cannot know the API server's addresses. */}}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: {{ .Values.ports.ops }}
        {{- if include "berth.runsScheduler" . }}
        - port: 10259
        {{- end }}
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if eq .Values.mode "service" }}
    - ports:
        - port: {{ .Values.ports.extender }}
        {{- if .Values.topolvm.enabled }}
        - port: {{ .Values.topolvm.port }}
        {{- end }}
      from: {{- toYaml .Values.networkPolicy.schedulerFrom | nindent 8 }}
    {{- end }}
{{- end }}
