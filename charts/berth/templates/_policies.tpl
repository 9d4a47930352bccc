{{/* Limits a ValidatingAdmissionPolicy to the requests of one account. Takes the chart's context and its name. */}}
{{- define "berth.ownRequestsOnly" -}}
matchConditions:
  - name: made-by-berth
    expression: request.userInfo.username == "system:serviceaccount:{{ (first .).Release.Namespace }}:{{ last . }}"
{{- end }}

{{/* Takes the chart's context and the name of a ValidatingAdmissionPolicy. */}}
{{- define "berth.policyBinding" -}}
---
apiVersion: {{ include "berth.validatingPolicyApi" (first .) }}
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ last . }}
  labels: {{- include "berth.labels" (first .) | nindent 4 }}
spec:
  policyName: {{ last . }}
  validationActions: [Deny]
{{- end }}

{{/*
A ValidatingAdmissionPolicy, with its binding, that limits what the chart's service account may change in an object.
RBAC cannot do that: a right to patch covers every field. Takes a dict:

  root         The chart's context.
  account      Optional. The service account, if it is not Berth's own.
  suffix       Ends the policy's name.
  resource     A resource of the core API group, such as "nodes".
  annotations  The annotations that may be set, changed or removed.
  specRule     Optional CEL that is true if the change to the spec is allowed. By default the spec must stay.
  message      What a refused request is told.

Labels, finalizers, owner references and all other annotations must stay. The status needs no rule, because the API
server ignores it in an update of the object itself.
*/}}
{{- define "berth.updatePolicy" -}}
{{- $policy := printf "%s-%s" (include "berth.name" .root) .suffix -}}
apiVersion: {{ include "berth.validatingPolicyApi" .root }}
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $policy }}
  labels: {{- include "berth.labels" .root | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [{{ .resource }}]
        operations: [UPDATE]
  {{- include "berth.ownRequestsOnly" (list .root (.account | default (include "berth.name" .root))) | nindent 2 }}
  variables:
    - name: writable
      expression: >-
        {{ toJson .annotations }}
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: after
      expression: object.metadata.?annotations.orValue({})
  validations:
    - expression: >-
        {{- .specRule | default "object.?spec == oldObject.?spec" | nindent 8 }}
      reason: Forbidden
      message: {{ quote .message }}
    - expression: >-
        object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && variables.before.all(key, key in variables.writable || key in variables.after)
        && variables.after.all(key, key in variables.writable || (key in variables.before && variables.before[key] == variables.after[key]))
      reason: Forbidden
      message: {{ quote .message }}
{{ include "berth.policyBinding" (list .root $policy) }}
{{- end }}
