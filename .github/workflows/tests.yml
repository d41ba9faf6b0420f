name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: ${{ matrix.stages }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        stages: [lint tidy, cpp sanitizers, libtorch python]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      # scripts/test makes its environment with the runner's conda.
      - run: xargs scripts/test <<<"$STAGES"
        env:
          STAGES: ${{ matrix.stages }}
