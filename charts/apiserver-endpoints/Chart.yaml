apiVersion: v2
name: trimtab-apiserver-endpoints
description: Keeps default/kubernetes leading to the API servers that answer, and only to them
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
annotations:
  trimtab.dev/controller: trimtab-apiserver-endpoints
dependencies:
  - {name: common, version: "*"}
