apiVersion: v2
name: mpc-party
description: One organisation's party of an mpc-runtime cluster, with one pod for each lane
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"  # a pod learns its lane from the pod-index label
