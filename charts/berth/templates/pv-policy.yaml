{{- /*
The role system:volume-scheduler may update every field of a PV, even its reclaim policy. kube-scheduler's VolumeBinding
plugin needs it only to bind a static PV: it sets spec.claimRef and one annotation (GetBindVolumeToClaim, in 1.34).

The first half of the rule keeps every other field of the spec, including those that a later release adds. dyn() lets
CEL's type checker read the spec as a map.

The second half lets the claimRef and the annotation change only on a PV that has no claimRef, or that is pre-bound to
the same name. A claimRef with a UID is final: with another UID the PV would count as released, and could be reclaimed.
*/}}
{{- define "berth.pvSpecRule" -}}
dyn(oldObject.spec).all(field, field in dyn(object.spec))
&& dyn(object.spec).all(field, field == "claimRef"
  || (field in dyn(oldObject.spec) && dyn(oldObject.spec)[field] == dyn(object.spec)[field]))
&& (
  (object.spec.?claimRef == oldObject.spec.?claimRef && variables.after == variables.before)
  || (has(object.spec.claimRef) && !has(oldObject.spec.claimRef))
  || (has(oldObject.spec.claimRef)
    && !has(oldObject.spec.claimRef.uid)
    && object.spec.claimRef.?namespace == oldObject.spec.claimRef.?namespace
    && object.spec.claimRef.?name == oldObject.spec.claimRef.?name)
)
{{- end }}

{{- if and (include "berth.runsScheduler" .) (include "berth.validatingPolicyApi" .) }}
{{- include "berth.updatePolicy" (dict
  "root" .
  "suffix" "pvs"
  "resource" "persistentvolumes"
  "annotations" (list "pv.kubernetes.io/bound-by-controller")
  "specRule" (include "berth.pvSpecRule" .)
  "message" "Berth's scheduler may change a PersistentVolume only to bind it, and only while it is unbound."
) }}
{{- end }}
