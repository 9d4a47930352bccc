{{/* 52 characters leave room for the longest suffix. */}}
{{- define "berth.name" -}}
{{- ternary .Release.Name (printf "%s-berth" .Release.Name) (contains "berth" .Release.Name) | replace "." "-" | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "berth.selectorLabels" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "berth.labels" -}}
{{ include "berth.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* These two give "true" or nothing. */}}
{{- define "berth.runsScheduler" -}}
{{- if has .Values.mode (list "sidecar" "bypass") }}true{{ end -}}
{{- end }}

{{- define "berth.runsBerth" -}}
{{- if ne .Values.mode "bypass" }}true{{ end -}}
{{- end }}

{{/* "true" or nothing. Values that are reused from 0.1.0 have no reservationPods. */}}
{{- define "berth.keepsReservationPods" -}}
{{- if and (include "berth.runsBerth" .) (dig "enabled" true (.Values.reservationPods | default dict)) }}true{{ end -}}
{{- end }}

{{/* As a JSON list, the schedulers that do not call Berth. */}}
{{- define "berth.otherSchedulers" -}}
{{- $named := dig "otherSchedulers" list (.Values.reservationPods | default dict) -}}
{{- ternary (prepend $named "default-scheduler") $named (eq .Values.mode "sidecar") | uniq | toJson -}}
{{- end }}

{{/* Nothing on a cluster that has no ValidatingAdmissionPolicy, as 1.29 has none by default. */}}
{{- define "berth.validatingPolicyApi" -}}
{{- if semverCompare ">=1.30.0" (include "berth.clusterVersion" .) -}}
admissionregistration.k8s.io/v1
{{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1beta1/ValidatingAdmissionPolicy" -}}
admissionregistration.k8s.io/v1beta1
{{- end -}}
{{- end }}

{{/*
Which marks against scale-down Berth puts on nodes that hold local data. Nothing where Berth does not run, or else:

  all                  Both autoscalers' marks. A policy confines the right to patch nodes.
  none                 No marks, because markNodes is false.
  autoscaler-only      The mark of nodeAutoscaler. No policy can confine the right, but the user chose to grant it.
  no-admission-policy  No marks, because a default must not grant the right to change every field of every node.

Values that are reused from 0.2.0 or earlier have no markNodes, which counts as true.
*/}}
{{- define "berth.nodeMarks" -}}
{{- if include "berth.runsBerth" . -}}
  {{- if and (hasKey .Values "markNodes") (not .Values.markNodes) -}}
    none
  {{- else if include "berth.validatingPolicyApi" . -}}
    all
  {{- else if .Values.nodeAutoscaler -}}
    autoscaler-only
  {{- else -}}
    no-admission-policy
  {{- end -}}
{{- end -}}
{{- end }}

{{/* Whether markNodes is false while nodes still have Berth's marks. Berth then keeps the right to take them off. */}}
{{- define "berth.hasMarksToRemove" -}}
{{- if and (eq (include "berth.nodeMarks" .) "none") (include "berth.validatingPolicyApi" .) -}}
  {{- range (lookup "v1" "Node" "" "").items -}}
    {{- if dig "metadata" "annotations" "berth.scheduler/kept" "" . -}}true{{- end -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/* The Secret with Berth's certificate, or nothing if Berth makes its own. */}}
{{- define "berth.tlsSecret" -}}
{{- ternary (printf "%s-server-tls" (include "berth.name" .)) .Values.tls.existingSecret .Values.tls.certManager.enabled -}}
{{- end }}

{{- define "berth.serverName" -}}
{{ include "berth.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/* Takes an image's values and the tag to fall back on. */}}
{{- define "berth.image" -}}
{{- $image := first . -}}
{{- if $image.digest -}}
{{ $image.repository }}@{{ $image.digest }}
{{- else -}}
{{ $image.repository }}:{{ $image.tag | default (last .) }}
{{- end -}}
{{- end }}

{{/* The upstream release behind a version such as v1.30.5-gke.1014001, v1.31.2+k3s1, v1.34 or 1.31+. */}}
{{- define "berth.clusterVersion" -}}
{{- $version := semver (regexFind "[0-9]+(\\.[0-9]+){1,2}" .Capabilities.KubeVersion.Version) -}}
v{{ $version.Major }}.{{ $version.Minor }}.{{ $version.Patch }}
{{- end }}

{{/* The second scheduler's minor release, such as v1.34. Nothing if its tag does not say, or a digest has no tag. */}}
{{- define "berth.schedulerRelease" -}}
{{- $image := .Values.scheduler.image -}}
{{- if or $image.tag (not $image.digest) -}}
{{ regexFind "^v1\\.[0-9]+" ($image.tag | default (include "berth.clusterVersion" .)) }}
{{- end -}}
{{- end }}

{{/* By how many minor releases a pinned scheduler is ahead of the cluster. 0 if its tag does not say. */}}
{{- define "berth.schedulerSkew" -}}
{{- with include "berth.schedulerRelease" . -}}
{{ sub (semver .).Minor (semver (include "berth.clusterVersion" $)).Minor }}
{{- else -}}
0
{{- end -}}
{{- end }}

{{- define "berth.admissionPolicyApi" -}}
{{- $stable := or (.Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy") (semverCompare ">=1.36.0" (include "berth.clusterVersion" .)) -}}
admissionregistration.k8s.io/{{ ternary "v1" "v1beta1" $stable }}
{{- end }}

{{- define "berth.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "berth.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
