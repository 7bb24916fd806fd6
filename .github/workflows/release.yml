# Builds the command, the wheel and the npm packages on each platform, and has each add up a recorded
# run there. A tag also makes a draft release of them. Nothing goes to a registry.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux-x64, runner: ubuntu-24.04 }
          - { platform: linux-arm64, runner: ubuntu-24.04-arm }
          - { platform: darwin-x64, runner: macos-15-intel }
          - { platform: darwin-arm64, runner: macos-15 }
          - { platform: win32-x64, runner: windows-2025, suffix: .exe }
    runs-on: ${{ matrix.runner }}
    env:
      COMMAND: truetally${{ matrix.suffix }}
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - run: rustup default 1.95.0

      - name: Build for Linux
        if: runner.os == 'Linux'
        run: |
          pip install 'maturin[zig]' cargo-zigbuild
          rustup target add "$(uname -m)-unknown-linux-musl"
          .github/linux.sh dist
      - name: Build for macOS or Windows
        if: runner.os != 'Linux'
        run: |
          pip wheel --wheel-dir dist .
          cargo build --locked --release --package truetally --package truetally-node
          tar -czf "dist/truetally-$PLATFORM-command.tar.gz" LICENSE -C target/release "$COMMAND"
          node bindings/node/pack.mjs dist target/release

      - name: Add up a recorded run with each
        run: |
          mkdir trial && cd trial
          cp -r ../corpus/codex/0.177.3/resume run
          pip install --no-index ../dist/*.whl
          npm install --offline --ignore-scripts --prefix . ../dist/*.tgz
          expected=$(node --print 'require("./run/truth.json").billed.total_tokens + ""')
          truetally sum --json run | grep "\"totalTokens\":$expected,"
          npx --offline truetally sum --json run | grep "\"totalTokens\":$expected,"
          python -c "import truetally; assert truetally.sum('run').usage.total_tokens == $expected"
          node --eval "require('truetally').sum('run').then((it) => assert.equal(it.usage.totalTokens, $expected))"

      - name: Keep one copy of the npm package that all platforms share
        if: matrix.platform != 'linux-x64'
        run: rm dist/truetally-[0-9]*.tgz
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.platform }}
          path: dist
          if-no-files-found: error

  release:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          merge-multiple: true
      - name: Make a draft release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          test -f "truetally-${GITHUB_REF_NAME#v}.tgz"
          sha256sum truetally-* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes truetally-* SHA256SUMS
