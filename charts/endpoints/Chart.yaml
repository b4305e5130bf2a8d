apiVersion: v2
name: trimtab-endpoints
description: Keeps every Service's Endpoints and EndpointSlices following its Pods
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
annotations:
  trimtab.dev/controller: trimtab-endpoints
dependencies:
  - {name: common, version: "*"}
