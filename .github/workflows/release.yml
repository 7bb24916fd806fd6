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
          # The oldest Ubuntu, since what it builds needs its glibc or a later one.
          - { platform: linux-x64, runner: ubuntu-22.04 }
          - { platform: linux-arm64, runner: ubuntu-22.04-arm }
          - { platform: darwin-x64, runner: macos-15-intel }
          - { platform: darwin-arm64, runner: macos-15 }
          - { platform: win32-x64, runner: windows-2025, suffix: .exe }
    runs-on: ${{ matrix.runner }}
    env:
      COMMAND: truetally${{ matrix.suffix }}
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - run: rustup default 1.95.0

      - name: Build the wheel
        run: pip wheel --wheel-dir dist --config-settings=build-args="--compatibility manylinux_2_35" .
      - name: Build the command and the npm packages
        run: |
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
      - uses: actions/upload-artifact@v4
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
      - uses: actions/download-artifact@v4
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
