{{- /* Renders nothing. Stops the combinations that cannot work; values.schema.json checks the single values. */ -}}
{{- $mode := .Values.mode }}
{{- $tls := .Values.tls }}

{{- if include "berth.runsScheduler" . }}
  {{- if eq .Values.scheduler.name "default-scheduler" }}
    {{- fail "scheduler.name cannot be default-scheduler: two schedulers would place the same pods. To serve the cluster's scheduler, set mode to service or host." }}
  {{- end }}
  {{- if has .Values.scheduler.name (include "berth.otherSchedulers" . | fromJsonArray) }}
    {{- fail "reservationPods.otherSchedulers cannot name Berth's own scheduler, whose holds are kept in filter." }}
  {{- end }}
  {{- if gt (include "berth.schedulerSkew" . | int) 0 }}
    {{- fail (printf "scheduler.image.tag %s is newer than the cluster (%s), which Kubernetes does not allow. Leave it empty to follow the cluster." .Values.scheduler.image.tag .Capabilities.KubeVersion.Version) }}
  {{- end }}
  {{- if include "berth.tlsSecret" . }}
    {{- fail (printf "tls.existingSecret and tls.certManager are for the modes service and host. In the mode %s no certificate is needed from outside the pod." $mode) }}
  {{- end }}
  {{- if .Values.topolvm.enabled }}
    {{- fail "topolvm.enabled serves the cluster's own scheduler, so it needs mode service or host. The second scheduler handles TopoLVM's volumes without it." }}
  {{- end }}
{{- else }}
  {{- if and $tls.existingSecret $tls.certManager.enabled }}
    {{- fail "Set tls.existingSecret or tls.certManager.enabled, not both." }}
  {{- end }}
  {{- if not (or (include "berth.tlsSecret" .) .Values.topolvm.enabled) }}
    {{- fail (printf "The mode %s needs a certificate that the cluster's scheduler can trust: set tls.existingSecret or tls.certManager.enabled." $mode) }}
  {{- end }}
  {{- if .Values.admissionPolicy.enabled }}
    {{- fail (printf "admissionPolicy.enabled would send pods to a second scheduler, and the mode %s runs none." $mode) }}
  {{- end }}
{{- end }}

{{- $ports := list (int .Values.ports.extender) (int .Values.ports.ops) 10259 }}
{{- if .Values.topolvm.enabled }}
  {{- $ports = append $ports (int .Values.topolvm.port) }}
{{- end }}
{{- if ne (len $ports) (len (uniq $ports)) }}
  {{- fail "ports.extender, ports.ops and topolvm.port must differ from each other and from kube-scheduler's 10259." }}
{{- end }}

{{- if eq $mode "service" }}
  {{- if and .Values.networkPolicy.enabled (not .Values.networkPolicy.schedulerFrom) }}
    {{- fail "networkPolicy.schedulerFrom is empty, which would cut the scheduler off from Berth. List the addresses of the control plane." }}
  {{- end }}
  {{- if and .Values.topolvm.nodePort (eq .Values.service.type "ClusterIP") }}
    {{- fail "topolvm.nodePort needs service.type NodePort or LoadBalancer." }}
  {{- end }}
{{- end }}
{{- if and (eq $mode "host") .Values.networkPolicy.enabled }}
  {{- fail "networkPolicy.enabled has no effect in the mode host: policies do not cover the host's network. Berth takes the scheduler's calls on loopback there." }}
{{- end }}

{{- range $key, $_ := .Values.podLabels }}
  {{- if or (hasKey (include "berth.labels" $ | fromYaml) $key) (regexMatch "^berth\\.scheduler/(node-|kube-scheduler-version$)" $key) }}
    {{- fail (printf "podLabels cannot set %s, which the chart sets itself." $key) }}
  {{- end }}
{{- end }}

{{- if and .Values.admissionPolicy.enabled (semverCompare "<1.34.0" (include "berth.clusterVersion" .)) }}
  {{- fail (printf "admissionPolicy.enabled needs Kubernetes 1.34 or later, and the cluster is %s." .Capabilities.KubeVersion.Version) }}
{{- end }}

{{- /* Only a real cluster's list of APIs has kinds in it. A plain `helm template` cannot tell what is missing. */ -}}
{{- if .Capabilities.APIVersions.Has "apps/v1/Deployment" }}
  {{- $berth := include "berth.runsBerth" . }}
  {{- $monitoring := .Values.monitoring }}
  {{- range list
    (list .Values.admissionPolicy.enabled "admissionPolicy" (printf "%s/MutatingAdmissionPolicy" (include "berth.admissionPolicyApi" .)) "Turn on its feature gate and its API version in the API server.")
    (list $tls.certManager.enabled "tls.certManager" "cert-manager.io/v1/Certificate" "Install cert-manager first.")
    (list (and $berth $monitoring.podMonitor.enabled) "monitoring.podMonitor" "monitoring.coreos.com/v1/PodMonitor" "Install the Prometheus Operator first.")
    (list (and $berth $monitoring.alerts.enabled) "monitoring.alerts" "monitoring.coreos.com/v1/PrometheusRule" "Install the Prometheus Operator first.")
  }}
    {{- if and (index . 0) (not ($.Capabilities.APIVersions.Has (index . 2))) }}
      {{- fail (printf "%s.enabled needs %s, which the cluster does not serve. %s" (index . 1) (index . 2) (index . 3)) }}
    {{- end }}
  {{- end }}
{{- end }}
