{{- $values := .Values.flowSchema | default dict }}
{{- if and $values.enabled (include "berth.runsBerth" .) }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ include "berth.name" . }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  # Beside the cluster's own scheduler, and before the schema that all service accounts share.
  matchingPrecedence: 850
  priorityLevelConfiguration:
    name: {{ $values.priorityLevel | default "workload-high" | quote }}
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: {{ include "berth.name" . }}
            namespace: {{ .Release.Namespace | quote }}
      resourceRules:
        - apiGroups: ["*"]
          resources: ["*"]
          verbs: ["*"]
          namespaces: ["*"]
          clusterScope: true
{{- end }}
