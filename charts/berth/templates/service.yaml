{{- if eq .Values.mode "service" }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "berth.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- with .Values.service.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector: {{- include "berth.selectorLabels" . | nindent 4 }}
  ports:
    {{- if include "berth.tlsSecret" . }}
    - name: extender
      port: {{ .Values.ports.extender }}
      targetPort: extender
    {{- end }}
    {{- if .Values.topolvm.enabled }}
    - name: topolvm
      port: {{ .Values.topolvm.port }}
      targetPort: topolvm
      {{- with .Values.topolvm.nodePort }}
      nodePort: {{ . }}
      {{- end }}
    {{- end }}
{{- end }}
