{{- /* Releases the replicas of nodes that have gone. It has an account of its own, so that Berth's can delete no claim. */}}
{{- define "berth.retainRule" -}}
object.spec.persistentVolumeReclaimPolicy == "Retain"
&& dyn(oldObject.spec).all(field, field in dyn(object.spec))
&& dyn(object.spec).all(field, field == "persistentVolumeReclaimPolicy"
  || (field in dyn(oldObject.spec) && dyn(oldObject.spec)[field] == dyn(object.spec)[field]))
{{- end }}

{{- $job := .Values.releaseLostNodes | default dict }}
{{- if $job.enabled }}
{{- /* A CronJob's name has 52 characters at most. */}}
{{- $name := printf "%s-release" (include "berth.name" . | trunc 44 | trimSuffix "-") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" . | nindent 4 }}
rules:
  {{- include "berth.readRules" . | nindent 2 }}
  # A node whose kubelet renews its Lease is not gone.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [patch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [delete]
  # It notes on a waiting pod since when the pod's node is gone.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  schedule: {{ $job.schedule | default "*/5 * * * *" | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # The next run is the retry.
      backoffLimit: 0
      activeDeadlineSeconds: 600
      template:
        metadata:
          {{- /* Not Berth's own name, which its Service and its disruption budget select. */}}
          labels:
            app.kubernetes.io/name: berth-release
            app.kubernetes.io/instance: {{ .Release.Name | quote }}
        spec:
          {{- include "berth.podBasics" . | nindent 10 }}
          serviceAccountName: {{ $name }}
          restartPolicy: Never
          containers:
            - name: release
              image: {{ include "berth.image" (list .Values.image .Chart.AppVersion) | quote }}
              imagePullPolicy: {{ .Values.image.pullPolicy }}
              args:
                - release
                - --gone-for={{ $job.goneFor | default "1h" }}
                - --max-gone={{ dig "maxGonePercent" 20 $job | int }}
                - --yes
                - --config=/etc/berth/berth.yaml
              resources: {{- .Values.resources | default dict | toYaml | nindent 16 }}
              {{- include "berth.containerSecurity" . | nindent 14 }}
              terminationMessagePolicy: FallbackToLogsOnError
              volumeMounts:
                - name: config
                  mountPath: /etc/berth
                  readOnly: true
          volumes:
            - name: config
              configMap:
                name: {{ include "berth.name" . }}
          {{- with .Values.tolerations }}
          tolerations: {{- toYaml . | nindent 12 }}
          {{- end }}
{{- if include "berth.validatingPolicyApi" . }}
---
{{ include "berth.updatePolicy" (dict
  "root" .
  "account" $name
  "suffix" "release-pvs"
  "resource" "persistentvolumes"
  "annotations" (list "berth.scheduler/released")
  "specRule" (include "berth.retainRule" .)
  "message" "This account may change a PersistentVolume only to keep it."
) }}
---
{{ include "berth.updatePolicy" (dict
  "root" .
  "account" $name
  "suffix" "release-pods"
  "resource" "pods"
  "annotations" (list "berth.scheduler/node-gone-since")
  "message" "This account may change only the annotation berth.scheduler/node-gone-since of a pod."
) }}
{{- end }}
{{- end }}
