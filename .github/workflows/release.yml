name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          # An old system in a container, since a binary needs the glibc that it was built on.
          - { os: ubuntu-24.04, container: "ubuntu:22.04", name: linux-x86_64 }
          - { os: ubuntu-24.04-arm, container: "ubuntu:22.04", name: linux-aarch64 }
          - { os: macos-15, name: macos-aarch64 }
          - { os: macos-15-intel, name: macos-x86_64 }
    runs-on: ${{ matrix.os }}
    container: ${{ matrix.container }}
    timeout-minutes: 90
    steps:
      - name: Install the tools that the container lacks
        if: matrix.container
        run: |
          apt-get update
          apt-get install -y --no-install-recommends build-essential ca-certificates curl git python3 valgrind
          curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- -y --default-toolchain none
          echo "$HOME/.cargo/bin" >> "$GITHUB_PATH"
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95.0 --profile minimal && rustup default 1.95.0
      - run: scripts/build_release.sh --features cluster
      - name: Run a hank
        run: >-
          target/dist/hankweave fixtures/minimal/hank.json fixtures/minimal/data --headless
          --script fixtures/minimal/script -o out && test -s out/summary.md
      - name: Pack
        run: |
          cp target/dist/hankweave .
          tar -czf "hankweave-$GITHUB_REF_NAME-${{ matrix.name }}.tar.gz" hankweave LICENSE README.md docs schemas
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: hankweave-*.tar.gz

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: |
          sha256sum ./*.tar.gz > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes ./*.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
