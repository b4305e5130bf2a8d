name: Release

on:
  push: {tags: ["v[0-9]+.[0-9]+.[0-9]+*"]}

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"
  CONTROLLERS: endpoints apiserver-endpoints servicecidr-bootstrap machinedeployment

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  build:
    runs-on: ${{ matrix.runner }}
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo xtask images --source "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" --revision "$GITHUB_SHA"
      - name: Collect the images and the binaries, which must be of the tag's version
        env:
          ARCH: ${{ matrix.arch }}
        run: |
          mkdir -p dist/images dist/binaries
          for controller in $CONTROLLERS; do
            name="trimtab-$controller"
            binary="target/$(uname -m)-unknown-linux-gnu/release/$name"
            test "$("$binary" --version)" = "$name ${GITHUB_REF_NAME#v}"
            cp "$binary" "dist/binaries/$name-linux-$ARCH"
            cp "target/images/$name.tar" "dist/images/$controller-$ARCH.tar"
          done
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist

  publish:
    needs: [ci, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v5
        with: {path: dist, merge-multiple: true}
      - name: Push the images, and the charts that point at them
        run: |
          version="${GITHUB_REF_NAME#v}"
          registry="ghcr.io/${GITHUB_REPOSITORY,,}"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for controller in $CONTROLLERS; do
            image="$registry/$controller:$version"
            for arch in amd64 arm64; do
              skopeo copy "oci-archive:dist/images/$controller-$arch.tar" "docker://$image-$arch"
            done
            docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
            sed -i "s|trimtab.dev/$controller|$registry/$controller|" "charts/$controller/values.yaml"
            helm package "charts/$controller" --version "$version" --app-version "$version" --destination dist/charts
            helm push "dist/charts/trimtab-$controller-$version.tgz" "oci://$registry/charts"
          done
      - name: Publish the binaries, the CRDs and their checksums
        run: |
          cp crds/*.yaml dist/binaries/
          (cd dist/binaries && sha256sum -- *) >dist/SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/binaries/* dist/SHA256SUMS
