{{- if .Values.admissionPolicy.enabled }}
apiVersion: {{ include "berth.admissionPolicyApi" . }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ include "berth.name" . }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
    namespaceSelector:
      matchLabels:
        {{ quote .Values.admissionPolicy.namespaceLabel }}: "true"
      # Berth's pods, and those it depends on, must never wait for Berth.
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ list "kube-system" .Release.Namespace | uniq | toJson }}
  matchConditions:
    - name: names-no-other-scheduler
      expression: object.spec.schedulerName == "default-scheduler"
    - name: has-no-node
      expression: "!has(object.spec.nodeName)"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: '[JSONPatch{op: "replace", path: "/spec/schedulerName", value: {{ quote .Values.scheduler.name }}}]'
---
apiVersion: {{ include "berth.admissionPolicyApi" . }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ include "berth.name" . }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  policyName: {{ include "berth.name" . }}
{{- end }}
