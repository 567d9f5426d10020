name: release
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
          - { runner: macos-26, platform: darwin-arm64 }
          - { runner: ubuntu-24.04, platform: linux-x86_64 }
    runs-on: ${{ matrix.runner }}
    env:
      NAME: mlstore-${{ github.ref_name }}-${{ matrix.platform }}
      GLIBC: "2.28"
    steps:
      - uses: actions/checkout@v7
      - run: rustup default 1.95
      - if: runner.os == 'macOS'
        run: cargo install --locked --path . --root "$NAME" --no-track
      # A binary needs the glibc that it was linked with. Zig links with an older one than the runner's.
      - name: Build for the oldest glibc
        if: runner.os == 'Linux'
        run: |
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          cargo build --locked
          tools=$(cd .ci && ../target/debug/mlstore env --locked --shell bash)
          eval "$tools"
          cargo-zigbuild zigbuild --locked --release --target "x86_64-unknown-linux-gnu.$GLIBC"
          install -D target/x86_64-unknown-linux-gnu/release/mlstore "$NAME/bin/mlstore"
      - name: Check that it needs no newer glibc
        if: runner.os == 'Linux'
        shell: bash
        run: |
          newest=$(readelf --version-info "$NAME/bin/mlstore" | grep -oP 'Name: GLIBC_\K\S+' | sort -V | tail -n 1)
          echo "needs glibc $newest"
          printf '%s\n' "$newest" "$GLIBC" | sort -V --check
      - name: Add the manual and completions
        run: |
          mkdir -p "$NAME/share/completions"
          "$NAME/bin/mlstore" man --to "$NAME/share/man/man1"
          for shell in bash zsh fish; do
            "$NAME/bin/mlstore" completions "$shell" > "$NAME/share/completions/mlstore.$shell"
          done
          cp LICENSE README.md "$NAME"
          tar -czf "$NAME.tar.gz" "$NAME"
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.platform }}
          path: "*.tar.gz"
  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - run: |
          sha256sum -- *.tar.gz > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes -- *.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
