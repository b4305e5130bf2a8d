version: 2
updates:
  - package-ecosystem: cargo
    directory: /
    schedule: {interval: weekly}
    groups:
      # Their types cross, so they move together.
      kubernetes: {patterns: ["kube*", k8s-openapi, schemars]}
      compatible: {update-types: [minor, patch]}
  - package-ecosystem: github-actions
    directory: /
    schedule: {interval: weekly}
