{{- if and .Values.nodeAutoscaler (include "berth.runsBerth" .) }}
{{- with include "berth.validatingPolicyApi" . }}
{{- $policy := printf "%s-node-marks" (include "berth.name" $) }}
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
        resources: [nodes]
        operations: [UPDATE]
  matchConditions:
    - name: made-by-berth
      expression: request.userInfo.username == "system:serviceaccount:{{ $.Release.Namespace }}:{{ include "berth.name" $ }}"
  variables:
    # Both autoscalers' marks, so that a change of nodeAutoscaler can take the old ones off.
    - name: marks
      expression: >-
        ["berth.scheduler/kept", "cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"]
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: after
      expression: object.metadata.?annotations.orValue({})
  validations:
    - expression: >-
        object.?spec == oldObject.?spec
        && object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && variables.before.all(key, key in variables.marks || key in variables.after)
        && variables.after.all(key, key in variables.marks || (key in variables.before && variables.before[key] == variables.after[key]))
      reason: Forbidden
      message: Berth may change only the marks that keep a node from being scaled down.
{{ include "berth.policyBinding" (list $ $policy) }}
{{- end }}
{{- end }}
