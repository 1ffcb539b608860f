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
          # The oldest image, since a binary needs the glibc that it was built on.
          - { os: ubuntu-22.04, name: linux-x86_64 }
          - { os: ubuntu-22.04-arm, name: linux-aarch64 }
          - { os: macos-15, name: macos-aarch64 }
          - { os: macos-15-intel, name: macos-x86_64 }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95.0 --profile minimal && rustup default 1.95.0
      - run: cargo build --release --locked --features cluster
      - name: Run a hank
        run: >-
          target/release/hankweave fixtures/minimal/hank.json fixtures/minimal/data --headless
          --script fixtures/minimal/script -o out && test -s out/summary.md
      - name: Pack
        run: |
          cp target/release/hankweave .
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
