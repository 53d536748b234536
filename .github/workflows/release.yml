# A tag such as v0.1.0 makes a draft release with a binary and a wheel for each platform.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # The containers have an old glibc, so what they build runs on older systems too.
          - { platform: linux-x86_64, os: ubuntu-24.04, container: quay.io/pypa/manylinux_2_28_x86_64 }
          - { platform: linux-aarch64, os: ubuntu-24.04-arm, container: quay.io/pypa/manylinux_2_28_aarch64 }
          - { platform: macos-arm64, os: macos-15 }
          - { platform: macos-x86_64, os: macos-15-intel }
          - { platform: windows-x86_64, os: windows-2025 }
    runs-on: ${{ matrix.os }}
    container: ${{ matrix.container }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: dtolnay/rust-toolchain@1.95.0
      - if: matrix.container
        run: echo /opt/python/cp312-cp312/bin >> "$GITHUB_PATH"
      - if: ${{ !matrix.container }}
        uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      - name: Build the wheel and the binary
        run: |
          python -m pip install maturin
          maturin build --release --out dist
          cargo build --release --locked --package everwas

      - name: Try both
        run: |
          python -m pip install dist/*.whl
          everwas init target/by-wheel && everwas run -p target/by-wheel
          target/release/everwas init target/by-binary && target/release/everwas run -p target/by-binary
          if [ "$GITHUB_REF_TYPE" = tag ]; then
            test "$(everwas --version)" = "everwas ${GITHUB_REF_NAME#v}"
          fi

      - name: Pack the binary
        env:
          NAME: everwas-${{ matrix.platform }}
        run: |
          mkdir "$NAME"
          cp LICENSE README.md "$NAME"
          if [ "$RUNNER_OS" = Windows ]; then
            cp target/release/everwas.exe "$NAME" && 7z a "dist/$NAME.zip" "$NAME"
          else
            cp target/release/everwas "$NAME" && tar -czf "dist/$NAME.tar.gz" "$NAME"
          fi

      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: dist

  release:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          (cd dist && sha256sum -- * > ../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --draft --generate-notes dist/* SHA256SUMS
