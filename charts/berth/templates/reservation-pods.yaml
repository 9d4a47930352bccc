{{- if include "berth.keepsReservationPods" . }}
{{- $role := printf "%s:reservations" (include "berth.name" .) }}
# It owns the reservation pods, so they are deleted with the right to make them.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $role }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles]
    resourceNames: [{{ quote $role }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $role }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $role }}
{{ include "berth.subjects" . }}
{{- with include "berth.validatingPolicyApi" . }}
{{- $policy := printf "%s-reservations" (include "berth.name" $) }}
---
apiVersion: {{ . }}
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $policy }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        # A sidecar's account is also the scheduler's, which must be able to evict any pod.
        operations: [CREATE{{ if ne $.Values.mode "sidecar" }}, DELETE{{ end }}]
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ $.Release.Namespace | quote }}
  {{- include "berth.ownRequestsOnly" (list $ (include "berth.name" $)) | nindent 2 }}
  variables:
    - name: spec
      expression: 'request.operation == "DELETE" ? oldObject.spec : object.spec'
  validations:
    # A gated pod cannot be bound, and Berth has no right to take a gate off.
    - expression: >-
        has(variables.spec.nodeName)
        ? variables.spec.nodeName == "berth-retry.invalid"
        : has(variables.spec.schedulingGates) && variables.spec.schedulingGates.exists(gate, gate.name == "berth.scheduler/reservation")
      reason: Forbidden
      message: Berth may create and delete only pods that can never run.
{{ include "berth.policyBinding" (list $ $policy) }}
{{- end }}
{{- end }}
