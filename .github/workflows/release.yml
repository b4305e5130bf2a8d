name: Release

on:
  push: {tags: ["v[0-9]+.[0-9]+.[0-9]+*"]}

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  macos:
    runs-on: macos-15
    strategy:
      matrix:
        include:
          - {arch: amd64, target: x86_64-apple-darwin}
          - {arch: arm64, target: aarch64-apple-darwin}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target ${{ matrix.target }}
      - run: cargo build --release --locked --package kubectl-trimtab --target ${{ matrix.target }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: target/${{ matrix.target }}/release/kubectl-trimtab

  # The build runs dependencies' build scripts, so it has no right to publish.
  build:
    needs: macos
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v5
        with: {path: target/macos}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: sudo apt-get update && sudo apt-get install -y --no-install-recommends gcc-aarch64-linux-gnu libc6-dev-arm64-cross
      - run: >-
          cargo xtask release --tag "$GITHUB_REF_NAME" --registry "ghcr.io/${GITHUB_REPOSITORY,,}"
          --source "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" --revision "$GITHUB_SHA" --macos target/macos
      - uses: actions/upload-artifact@v4
        with: {name: dist, path: target/dist}

  publish:
    needs: [ci, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
      id-token: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/download-artifact@v5
        with: {name: dist, path: dist}
      - uses: sigstore/cosign-installer@v3
      - name: Push and sign the images and the charts
        run: |
          version="${GITHUB_REF_NAME#v}"
          registry="ghcr.io/${GITHUB_REPOSITORY,,}"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for controller in endpoints apiserver-endpoints servicecidr-bootstrap machinedeployment; do
            skopeo copy --all --digestfile digest "oci-archive:dist/trimtab-$controller.tar" "docker://$registry/$controller:$version"
            cosign sign --yes "$registry/$controller@$(cat digest)"
            helm push "dist/trimtab-$controller-$version.tgz" "oci://$registry/charts"
            cosign sign --yes "$registry/charts/trimtab-$controller:$version"
          done
      - name: Sign the checksums, and publish the files
        run: |
          cosign sign-blob --yes --bundle dist/SHA256SUMS.bundle dist/SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes dist/*
