name: test
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  linux:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      # The tests use both back ends, and Ubuntu turns user namespaces off.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: rustup default 1.95 && rustup component add clippy rustfmt
      - run: .ci/run
  apple-silicon:
    runs-on: macos-26
    steps:
      - uses: actions/checkout@v7
      - run: rustup default 1.95
      - run: cargo run --locked -- doctor
      - run: cargo test --locked --no-fail-fast
      - name: TensorFlow from Rust, linked and loaded at run time
        if: ${{ !cancelled() }}
        run: |
          for example in rust-tensorflow rust-runtime-linking; do
            (cd "examples/$example" && ../../target/debug/mlstore run -- cargo run) | grep -F '[11.0, 22.0]'
          done
