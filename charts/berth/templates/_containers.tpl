{{- define "berth.container" -}}
{{- $any := ternary "[::]" .Values.listenAddress (eq .Values.listenAddress "::") }}
{{- $secret := include "berth.tlsSecret" . }}
{{- $behindService := eq .Values.mode "service" }}
{{- $loopback := "127.0.0.1" -}}
name: berth
image: {{ include "berth.image" (list .Values.image .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
args:
  - serve
  - --config=/etc/berth/berth.yaml
  - --listen={{ if and $behindService $secret }}{{ $any }}{{ else }}{{ $loopback }}{{ end }}:{{ .Values.ports.extender }}
  - --ops-listen={{ $any }}:{{ .Values.ports.ops }}
  {{- if .Values.topolvm.enabled }}
  - --topolvm-listen={{ ternary $any $loopback $behindService }}:{{ .Values.topolvm.port }}
  {{- end }}
  {{- if $secret }}
  - --tls-cert=/var/run/berth/tls.crt
  - --tls-key=/var/run/berth/tls.key
  - --client-ca=/var/run/berth/ca.crt
  {{- range .Values.tls.clientNames }}
  - {{ printf "--client-name=%s" . | quote }}
  {{- end }}
  {{- else }}
  - --tls-dir=/var/run/berth
  {{- end }}
  {{- if include "berth.keepsReservationPods" . }}
  - --hold-namespace={{ .Release.Namespace }}
  - --hold-owner={{ include "berth.name" . }}:reservations
  {{- range include "berth.otherSchedulers" . | fromJsonArray }}
  - --hold-against={{ . }}
  {{- end }}
  {{- end }}
  {{- with .Values.nodeAutoscaler }}
  - --node-autoscaler={{ . }}
  {{- end }}
  {{- if has (include "berth.nodeMarks" .) (list "all" "none") }}
  - --node-marks={{ include "berth.nodeMarks" . }}
  {{- end }}
  {{- /* Another's scheduler may have scores of its own, and a weight changes how much Berth's count. */}}
  {{- if or (ne .Values.mode "sidecar") (ne (int .Values.scheduler.weight) 1) }}
  - --never-choose
  {{- end }}
  - --log-level={{ .Values.log.level }}
  - --log-format={{ .Values.log.format }}
ports:
  - name: extender
    containerPort: {{ .Values.ports.extender }}
  - name: ops
    containerPort: {{ .Values.ports.ops }}
  {{- if .Values.topolvm.enabled }}
  - name: topolvm
    containerPort: {{ .Values.topolvm.port }}
  {{- end }}
{{- /*
As a sidecar, Berth holds the scheduler back until it has read the cluster. The limit is over ten minutes, after which
a kubelet forgets earlier restarts, so that an outage of the API server builds up no back-off.
*/}}
startupProbe:
  httpGet: {path: /readyz/essential, port: ops}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 450
livenessProbe:
  httpGet: {path: /healthz, port: ops}
  timeoutSeconds: 5
{{- /* A Berth with a stale view holds pods back. Taken out of its Service, it would let them pass unchecked. */}}
readinessProbe:
  httpGet: {path: {{ ternary "/healthz" "/readyz/essential" $behindService }}, port: ops}
  timeoutSeconds: 5
resources: {{- .Values.resources | default dict | toYaml | nindent 2 }}
{{ include "berth.containerSecurity" . }}
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - name: config
    mountPath: /etc/berth
    readOnly: true
  - name: tls
    mountPath: /var/run/berth
    readOnly: {{ not (empty $secret) }}
{{- end }}

{{- define "berth.schedulerContainer" -}}
name: kube-scheduler
image: {{ include "berth.image" (list .Values.scheduler.image (include "berth.clusterVersion" .)) | quote }}
imagePullPolicy: {{ .Values.scheduler.image.pullPolicy }}
command: [/usr/local/bin/kube-scheduler]
args:
  - --config=/etc/berth/scheduler.yaml
  - --secure-port=10259
  {{- /* In these releases nothing wakes a pod that could preempt for a rule alone (docs/limits.md). */}}
  {{- if semverCompare ">=1.32.0 <1.35.0" (include "berth.clusterVersion" .) }}
  - --pod-max-in-unschedulable-pods-duration=30s
  {{- end }}
  {{- range .Values.scheduler.extraArgs }}
  - {{ quote . }}
  {{- end }}
ports:
  - name: scheduler
    containerPort: 10259
{{- if include "berth.runsBerth" . }}
{{- /* Leader election never looks at the extender. Stopping the scheduler is what hands the lease to the other pod. */}}
livenessProbe:
  httpGet: {path: /readyz/leader, port: {{ .Values.ports.ops }}}
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 4
{{- else }}
livenessProbe:
  httpGet: {path: /healthz, port: scheduler, scheme: HTTPS}
  initialDelaySeconds: 10
  timeoutSeconds: 5
{{- end }}
readinessProbe:
  httpGet: {path: /healthz, port: scheduler, scheme: HTTPS}
  periodSeconds: 5
  timeoutSeconds: 5
resources: {{- .Values.scheduler.resources | default dict | toYaml | nindent 2 }}
{{ include "berth.containerSecurity" . }}
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - name: config
    mountPath: /etc/berth
    readOnly: true
  {{- if include "berth.runsBerth" . }}
  - name: tls
    mountPath: /var/run/berth
    readOnly: true
  {{- end }}
{{- end }}

{{- define "berth.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}
