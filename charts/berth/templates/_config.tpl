{{/* The files in the ConfigMap. */}}
{{- define "berth.configFiles" -}}
{{- if include "berth.runsBerth" . }}
berth.yaml: |
  {{- .Values.config | default dict | toYaml | nindent 2 }}
{{- end }}
{{- if include "berth.runsScheduler" . }}
scheduler.yaml: |
  {{- include "berth.schedulerConfig" . | nindent 2 }}
{{- end }}
{{- end }}

{{/* A test keeps this in step with `berth scheduler-config`, whose source gives the reasons. */}}
{{- define "berth.schedulerConfig" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
  resourceName: {{ include "berth.name" . }}
  resourceNamespace: {{ .Release.Namespace | quote }}
clientConnection:
  qps: 200
  burst: 400
profiles:
  - schedulerName: {{ .Values.scheduler.name | quote }}
    pluginConfig:
      - name: DefaultPreemption
        args:
          minCandidateNodesPercentage: 100
      - name: NodeResourcesFit
        args:
          ignoredResourceGroups: [topolvm.io, topolvm.cybozu.com]
{{- if include "berth.runsBerth" . }}
# The smallest sample, which is 100 nodes up to 10,000. Berth steers a pod that needs a node outside it.
percentageOfNodesToScore: 1
extenders:
  - urlPrefix: https://127.0.0.1:{{ .Values.ports.extender }}
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    bindVerb: bind
    weight: {{ .Values.scheduler.weight }}
    nodeCacheCapable: true
    ignorable: false
    enableHTTPS: true
    tlsConfig:
      caFile: /var/run/berth/ca.crt
      certFile: /var/run/berth/client.crt
      keyFile: /var/run/berth/client.key
{{- end }}
{{- end }}
