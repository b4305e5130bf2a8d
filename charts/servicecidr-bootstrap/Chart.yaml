apiVersion: v2
name: trimtab-servicecidr-bootstrap
description: Creates the default ServiceCIDR and the system namespaces, and grows the Service range before it runs out
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
annotations:
  trimtab.dev/controller: trimtab-servicecidr-bootstrap
dependencies:
  - {name: common, version: "*"}
