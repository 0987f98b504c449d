# For a tag such as v0.1.0, drafts a release with the Linux binaries, the images, the chart and their checksums.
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
        # The binaries need the glibc of the system that built them, so these are older than the images' Debian.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95.0 --profile minimal --component llvm-tools && rustup default 1.95.0
      - run: deploy/build
      - run: deploy/package binary "$GITHUB_REF_NAME" target/optimized/toolgate release
      - run: deploy/package images "$GITHUB_REF_NAME" target/optimized/toolgate release
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: release

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: release
          merge-multiple: true
      - run: deploy/package chart "$GITHUB_REF_NAME" release
      - run: deploy/package checksums release
      - run: gh release create "$GITHUB_REF_NAME" release/* --draft --verify-tag --title "$GITHUB_REF_NAME"
        env:
          GH_TOKEN: ${{ github.token }}
