name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      INSTALLER: pip
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/tilescope/releases
          key: triton-releases-${{ hashFiles('helpers/tilescope/toolchain/releases.py') }}
      - run: bash .ci/run
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: write-ups
          path: build/outputs/*.html
