apiVersion: v2
name: berth
description: Schedules pods whose volumes live on a node's own disks
type: application
version: 0.3.0
appVersion: 0.3.0
# Native sidecars are on by default from 1.29. The suffix admits versions such as v1.29.6-eks-db838b0.
kubeVersion: ">=1.29.0-0"
keywords: [scheduler, local-storage, csi, topolvm, openebs]
