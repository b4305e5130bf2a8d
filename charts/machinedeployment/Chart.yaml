apiVersion: v2
name: trimtab-machinedeployment
description: Rolls Cluster API Machines out within their surge and availability bounds
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
annotations:
  trimtab.dev/controller: trimtab-machinedeployment
dependencies:
  - {name: common, version: "*"}
