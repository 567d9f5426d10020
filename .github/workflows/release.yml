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
          - { runner: macos-15, platform: darwin-arm64 }
          # The oldest image, because the binary needs the glibc that it was linked with.
          - { runner: ubuntu-22.04, platform: linux-x86_64 }
    runs-on: ${{ matrix.runner }}
    env:
      NAME: mlstore-${{ github.ref_name }}-${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95 && cargo install --locked --path . --root "$NAME" --no-track
      - name: Add the manual and completions
        run: |
          mkdir -p "$NAME/share/completions"
          "$NAME/bin/mlstore" man --to "$NAME/share/man/man1"
          for shell in bash zsh fish; do
            "$NAME/bin/mlstore" completions "$shell" > "$NAME/share/completions/mlstore.$shell"
          done
          cp LICENSE README.md "$NAME"
          tar -czf "$NAME.tar.gz" "$NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: "*.tar.gz"
  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: |
          sha256sum -- *.tar.gz > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes -- *.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
