name: CI

on:
  push: {branches: [main]}
  pull_request:
  workflow_call:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  check:
    name: ${{ matrix.name }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - {name: Linters and tests, kubernetes: "1.34", run: .ci/run}
          - {name: A release and its installs, kubernetes: "1.34", run: cargo xtask test --only release}
          - {name: Kubernetes 1.33, kubernetes: "1.33", run: cargo xtask test}
          - {name: Kubernetes 1.31, kubernetes: "1.31", run: cargo xtask test --only endpoints}
          - {name: Advisories, kubernetes: "1.34", run: cargo xtask lint --advisories}
    steps:
      - uses: actions/checkout@v5
        # The `release` suite installs from this repository, which takes its whole history.
        with: {persist-credentials: false, fetch-depth: 0}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - name: Allow the user namespaces that the tests' private networks need
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: >-
          sudo apt-get update && sudo apt-get install -y --no-install-recommends nftables prometheus
          patroni postgresql python3-etcd redis-server
          skopeo gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user-static
      - run: ${{ matrix.run }}
        env:
          TRIMTAB_TEST_KUBERNETES: ${{ matrix.kubernetes }}
