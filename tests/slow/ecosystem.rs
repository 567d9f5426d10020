//! A real browser, and Nix.

use crate::support::{Backend, Site, repository};

#[test]
fn the_front_page_lists_and_searches_in_a_real_browser() {
    let site = Site::new().with_team_key();
    let backend = Backend::served(&site, "");
    let markup = "<img src=x onerror=document.title=1><script>document.body.remove()</script>";
    site.manifest("marked", &format!("description = '{markup}'"));
    site.manifest("plain", "");
    backend.used_by(&site).ok(
        "mlstore build marked plain-darwin-arm64; mlstore cache push marked plain-darwin-arm64 \
         --key team.key",
    );
    let page = |query: &str| {
        site.ok(&format!(
            "chromium --headless --disable-gpu --disable-quic --no-first-run \
             --disable-background-networking --disable-component-update --disable-sync \
             --user-data-dir=$(mktemp -d) --dump-dom '{}/{query}'",
            backend.write_to
        ))
    };
    let all = page("")
        .says("<title>mlstore cache</title>")
        .says("type=\"search\" name=\"q\"")
        .says("2 packages")
        .says("mlstore-ed25519:");
    all.says(&markup.replace('<', "&lt;").replace('>', "&gt;")).never_says("<img");
    page("?q=DARWIN").says("plain@1.0").never_says("marked@");
    page("?q=%22%3E%3Cb%3E").says("0 packages").never_says("\"><b>");
}

/// nixpkgs cannot be fetched in a test, so a stand-in takes its place. Nothing is built.
#[test]
fn the_flake_evaluates_for_both_systems_against_a_stand_in_for_nixpkgs() {
    let site = Site::new();
    for name in ["flake.nix", "Cargo.toml", "Cargo.lock"] {
        site.write(&format!("flake/{name}"), std::fs::read(repository(name)).unwrap());
    }
    site.write(
        "nixpkgs/flake.nix",
        "{ outputs = _: let
        made = name: attributes: attributes // { outPath = \"/${name}\"; };
        tools = builtins.listToAttrs (map (name: { inherit name; \
            value = made name { }; }) [ \"installShellFiles\" \"clippy\" \"rustfmt\" \
            \"shellcheck\" ]);
        pkgs = tools // { rustPlatform.buildRustPackage = made \"package\"; \
            mkShell = made \"shell\"; };
      in { lib.licenses.mit = \"MIT\"; legacyPackages = { aarch64-darwin = pkgs; \
          x86_64-linux = pkgs; }; }; }",
    );
    for system in ["aarch64-darwin", "x86_64-linux"] {
        let eval = |path: &str| {
            site.ok(&format!(
                "unshare -Urn nix --extra-experimental-features 'nix-command flakes' --offline \
                 --store $HOME/nix --option build-users-group '' eval --raw --override-input \
                 nixpkgs path:$PWD/nixpkgs path:$PWD/flake#{path}"
            ))
        };
        eval(&format!("packages.{system}.default.version")).prints(env!("CARGO_PKG_VERSION"));
        eval(&format!("apps.{system}.default.program")).prints("/package/bin/mlstore");
        eval(&format!("devShells.{system}.default.outPath")).prints("/shell");
    }
}
