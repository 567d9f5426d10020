name: source builds
on:
  workflow_dispatch:
    inputs:
      runner:
        description: An Apple Silicon runner with Xcode. TensorFlow may outlast a hosted one's six hours
        default: macos-26
permissions:
  contents: read
jobs:
  build:
    runs-on: ${{ inputs.runner }}
    timeout-minutes: 1440
    strategy:
      fail-fast: false
      matrix:
        spec: [tensorflow-cpu-darwin-arm64@2.8.0+source, tvm-darwin-arm64@0.10.0]
    env:
      SPEC: ${{ matrix.spec }}
    steps:
      - uses: actions/checkout@v7
      - run: rustup default 1.95 && cargo install --locked --path .
      - run: mlstore doctor
      - name: Build and push
        run: mlstore build "$SPEC"
        env:
          MLSTORE_CACHES: ${{ vars.MLSTORE_CACHE }}
          MLSTORE_PUSH_TO: ${{ vars.MLSTORE_CACHE }}
          MLSTORE_TRUSTED_KEYS: ${{ vars.MLSTORE_PUBLIC_KEY }}
          MLSTORE_SECRET_KEY: ${{ secrets.MLSTORE_SECRET_KEY }}
          MLSTORE_CACHE_TOKEN: ${{ secrets.MLSTORE_CACHE_TOKEN }}
          AWS_REGION: ${{ vars.AWS_REGION }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
      - if: failure()
        run: mlstore log "$SPEC"
