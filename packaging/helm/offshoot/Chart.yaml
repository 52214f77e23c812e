apiVersion: v2
name: offshoot
description: fork() for microVMs, on the nodes of a cluster
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
