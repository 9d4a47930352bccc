{{- /* Without this policy, the right to annotate a PVC is also the right to resize it, or to have it garbage-collected. */}}
{{- if include "berth.validatingPolicyApi" . }}
{{- $annotations := list }}
{{- if include "berth.runsBerth" . }}
  {{- /* Berth records a placement in the first, and changes the second to make the scheduler retry a pod. */}}
  {{- $annotations = concat $annotations (list "berth.scheduler/placement" "berth.scheduler/retry") }}
{{- end }}
{{- if include "berth.runsScheduler" . }}
  {{- /* kube-scheduler's VolumeBinding plugin tells the provisioner which node it chose. */}}
  {{- $annotations = append $annotations "volume.kubernetes.io/selected-node" }}
{{- end }}
{{- include "berth.updatePolicy" (dict
  "root" .
  "suffix" "pvcs"
  "resource" "persistentvolumeclaims"
  "annotations" $annotations
  "message" (printf "Berth may change only these annotations of a PersistentVolumeClaim: %s." (join ", " $annotations))
) }}
{{- end }}
