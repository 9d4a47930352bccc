{{- if or (eq (include "berth.nodeMarks" .) "all") (include "berth.hasMarksToRemove" .) }}
{{- /* berth.scheduler/kept lists the marks that Berth set, so that it never removes one that someone else set. */}}
{{- include "berth.updatePolicy" (dict
  "root" .
  "suffix" "node-marks"
  "resource" "nodes"
  "annotations" (list "berth.scheduler/kept" "cluster-autoscaler.kubernetes.io/scale-down-disabled" "karpenter.sh/do-not-disrupt")
  "message" "Berth may change only the marks that keep a node from being scaled down."
) }}
{{- end }}
