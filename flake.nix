{
  description = "A content-addressed provisioner for native ML stacks";

  inputs.nixpkgs.url = "github:NixOS/nixpkgs/nixos-unstable";

  outputs = { self, nixpkgs }:
    let
      cargo = builtins.fromTOML (builtins.readFile ./Cargo.toml);
      forEachSystem = make: builtins.listToAttrs (map
        (system: { name = system; value.default = make nixpkgs.legacyPackages.${system} self.packages.${system}.default; })
        [ "aarch64-darwin" "x86_64-linux" ]);
    in
    {
      packages = forEachSystem (pkgs: _: pkgs.rustPlatform.buildRustPackage {
        pname = "mlstore";
        inherit (cargo.workspace.package) version;
        src = self;
        cargoLock.lockFile = ./Cargo.lock;
        nativeBuildInputs = [ pkgs.installShellFiles ];
        # The tests download toolchains and start sandboxes, and Nix's own sandbox allows neither.
        doCheck = false;
        postInstall = ''
          $out/bin/mlstore man --to $out/share/man/man1
          for shell in bash zsh fish; do
            installShellCompletion --cmd mlstore --$shell <($out/bin/mlstore completions $shell)
          done
        '';
        meta = {
          inherit (cargo.package) description;
          license = nixpkgs.lib.licenses.mit;
          mainProgram = "mlstore";
        };
      });

      apps = forEachSystem (_: mlstore: { type = "app"; program = "${mlstore}/bin/mlstore"; });

      devShells = forEachSystem (pkgs: mlstore: pkgs.mkShell {
        inputsFrom = [ mlstore ];
        packages = [ pkgs.clippy pkgs.rustfmt pkgs.shellcheck ];
      });
    };
}
