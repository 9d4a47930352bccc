{{/* The fields that every pod of the chart has. */}}
{{- define "berth.podBasics" -}}
{{- /* A Service named berth would add BERTH_ variables, the prefix of Berth's own settings. */ -}}
enableServiceLinks: false
priorityClassName: {{ .Values.priorityClassName | default (include "berth.name" .) | quote }}
securityContext:
  runAsNonRoot: true
  {{- if and .Values.runAsUser (not (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}
  runAsUser: {{ int64 .Values.runAsUser }}
  runAsGroup: {{ int64 .Values.runAsUser }}
  {{- end }}
  seccompProfile:
    type: RuntimeDefault
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
nodeSelector:
  {{- merge (dict) .Values.nodeSelector (dict "kubernetes.io/os" "linux") | toYaml | nindent 2 }}
{{- end }}

{{- define "berth.podTemplate" -}}
{{- $onHost := eq .Values.mode "host" -}}
metadata:
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    {{- if eq (include "berth.nodeMarks" .) "no-admission-policy" }}
    {{- /* `berth doctor` reports this label, so that the missing marks are noticed after the install too. */}}
    berth.scheduler/node-marks: no-admission-policy
    {{- end }}
    {{- with .Values.nodeAutoscaler }}
    {{- /* `berth explain` reads this label to say whether a node is asked for. */}}
    berth.scheduler/node-autoscaler: {{ . }}
    {{- end }}
    {{- with and (include "berth.runsScheduler" .) (include "berth.schedulerRelease" .) }}
    {{- /* `berth doctor` holds this label against the cluster's version, which `helm template` has to guess. */}}
    berth.scheduler/kube-scheduler-version: {{ . }}
    {{- end }}
    {{- with .Values.podLabels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  annotations:
    {{- /* Both programs read their configuration once, so a change has to replace the pods. */}}
    {{- $checksum := dict "checksum/config" (include "berth.configFiles" . | sha256sum) }}
    {{- $logs := dict "kubectl.kubernetes.io/default-container" (ternary "kube-scheduler" "berth" (eq .Values.mode "bypass")) }}
    {{- merge $checksum .Values.podAnnotations $logs | toYaml | nindent 4 }}
spec:
  serviceAccountName: {{ include "berth.name" . }}
  {{- include "berth.podBasics" . | nindent 2 }}
  {{- if $onHost }}
  hostNetwork: true
  {{- end }}
  {{- if eq .Values.mode "sidecar" }}
  initContainers:
    - {{ include "berth.container" . | indent 6 | trim }}
      restartPolicy: Always
  {{- end }}
  containers:
    - {{ include (include "berth.runsScheduler" . | empty | ternary "berth.container" "berth.schedulerContainer") . | indent 6 | trim }}
  volumes:
    - name: config
      configMap:
        name: {{ include "berth.name" . }}
    {{- if include "berth.tlsSecret" . }}
    - name: tls
      secret:
        secretName: {{ include "berth.tlsSecret" . | quote }}
    {{- else if include "berth.runsBerth" . }}
    - name: tls
      emptyDir:
        medium: Memory
        sizeLimit: 1Mi
    {{- end }}
  {{- $tolerations := .Values.tolerations }}
  {{- if $onHost }}
  {{- $tolerations = append $tolerations (dict "key" "node-role.kubernetes.io/control-plane" "operator" "Exists") }}
  {{- end }}
  {{- with $tolerations }}
  tolerations: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- if .Values.affinity }}
  affinity: {{- toYaml .Values.affinity | nindent 4 }}
  {{- else if $onHost }}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  {{- else if include "berth.runsScheduler" . }}
  {{- /* Not a spread constraint: one on zones stops scoring altogether where nodes have no zone. */}}
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        {{- range $key, $weight := dict "kubernetes.io/hostname" 100 "topology.kubernetes.io/zone" 50 }}
        - weight: {{ $weight }}
          podAffinityTerm:
            topologyKey: {{ $key }}
            labelSelector:
              matchLabels: {{- include "berth.selectorLabels" $ | nindent 16 }}
        {{- end }}
  {{- end }}
{{- end }}
