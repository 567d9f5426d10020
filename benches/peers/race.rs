//! mlstore beside pixi, micromamba and Nix, on the same files from the local disk.

use mlstore_store::{Mark, Store};
use serde_json::json;

use crate::channel::prepare_peers;
use crate::measure::{self, HEADING, disk_bytes, in_turns, row, wipe};
use crate::support::{Site, repository};

const ROUNDS: usize = 5;
/// What the second set has beyond the first.
const EXTRA: (&str, &str) = ("pkg-config", "0.29.2");
const NIX_SETTINGS: &str =
    "experimental-features = nix-command\nsubstituters =\nbuild-users-group =";

fn lock_of(name: &str, version: &str) -> String {
    std::fs::read_to_string(repository(&format!("manifests/{name}/{version}.lock"))).unwrap()
}

/// The Linux pins of a catalogue package, whose lock is of version 1.
fn pins(name: &str, version: &str) -> toml::Value {
    let lock: toml::Table = lock_of(name, version).parse().unwrap();
    let is_ours = |package: &&toml::Value| {
        package["spec"].as_str() == Some(&format!("{name}-linux-x86_64@{version}"))
    };
    lock["package"].as_array().unwrap().iter().find(is_ours).unwrap()["pins"]["conda"].clone()
}

fn file_name(pin: &toml::Value) -> &str {
    pin.as_str().unwrap().split([' ', '/']).nth(2).unwrap()
}

/// Writes the catalogue's package again as `second`, with one more file, and gives both
/// lists of files.
fn write_second_set(site: &Site, name: &str, version: &str) -> [Vec<String>; 2] {
    let names = |pins: &toml::Value| {
        pins["files"].as_array().unwrap().iter().map(|pin| file_name(pin).to_string()).collect()
    };
    let mut set = pins(name, version);
    let first = names(&set);
    // Locks of every version have each pin as a line of its own.
    let lock = lock_of(EXTRA.0, EXTRA.1);
    let extra = lock.split('"').find(|it| it.contains(&format!("/linux-64/{}-", EXTRA.0)));
    set["files"].as_array_mut().unwrap().push(extra.unwrap().into());
    let package =
        json!({ "spec": format!("second-linux-x86_64@{version}"), "pins": { "conda": set } });
    let lock = json!({ "version": 1, "package": [package] });
    site.write(&format!("manifests/second/{version}.lock"), toml::to_string(&lock).unwrap());
    site.write(
        &format!("manifests/second/{version}.toml"),
        std::fs::read(repository(&format!("manifests/{name}/{version}.toml"))).unwrap(),
    );
    [first, names(&set)]
}

pub fn run(name: &str, version: &str, second_set_goal: f64) {
    let install_nix = "command -v nix > /dev/null || $(command -v sudo) apt-get install -y nix-bin";
    assert!(std::process::Command::new("sh").args(["-c", install_nix]).status().unwrap().success());
    let site = measure::site().with_team_key();
    let spec = format!("{name}@{version}");
    let site = site.with("NIX_CONFIG", NIX_SETTINGS);
    let sets = write_second_set(&site, name, version);
    site.ok("mlstore fetch second --to channel/linux-64");
    prepare_peers(&site, &sets);
    let site = site.with("MLSTORE_OFFLINE", 1);
    println!("{HEADING}");

    let build = format!("mlstore build {spec}");
    let empty = wipe("$MLSTORE_HOME");
    let [ours, pixi, mamba] = in_turns(
        &site,
        ROUNDS,
        [
            (&empty, &build),
            (&wipe("pixi first/.pixi"), "pixi install -q --frozen --manifest-path first"),
            (&wipe("mamba"), "micromamba create -qy --offline --no-pyc -n env -f first.txt"),
        ],
    );
    row("install", 1.5, ours, &[("pixi", pixi), ("micromamba", mamba)]);

    let before = disk_bytes(&site, "$MLSTORE_HOME");
    let tree = site.built("second")["tree"].as_str().unwrap().parse().unwrap();
    let store = Store::open(&site.home, |_| Ok(())).unwrap();
    let tree = store.tree(&tree).unwrap();
    // One that is kept as a whole blob is there twice, because it is also laid out.
    let rewritten: u64 = tree
        .files()
        .filter(|(_, blob)| blob.mark != Mark::Plain)
        .map(|(_, blob)| (1 + u64::from(store.has_blob(blob))) * blob.size.next_multiple_of(4096))
        .sum();
    let more = (disk_bytes(&site, "$MLSTORE_HOME") - before - rewritten as f64) / before * 100.0;
    let [ours, pixi] = in_turns(
        &site,
        ROUNDS,
        [
            (&format!("{empty}; {build}"), "mlstore build second"),
            (&wipe("second/.pixi"), "pixi install -q --frozen --manifest-path second"),
        ],
    );
    row(&format!("second set ({more:.1}% more disk)"), second_set_goal, ours, &[("pixi", pixi)]);

    site.ok(&format!(
        "mlstore init {spec}; cp first/pixi.* .; pixi install --frozen; mlstore run -- true"
    ));
    // Changing the user takes a `fork`, which costs as much as the whole command.
    let [ours, pixi, env] = in_turns(
        &site.as_tester("tester").at(site.home.clone()),
        301,
        [
            ("", "mlstore run -- /bin/true"),
            ("", "pixi run --frozen --no-install /bin/true"),
            ("", "env /bin/true"),
        ],
    );
    row("run", 10.0, ours, &[("pixi", pixi)]);
    against_nix(&site, &spec);

    println!("\nThe home, with no downloads: {:.0} MB", before / 1e6);
    println!("Floors: `env /bin/true` {:.2?}", env.time);
    let manifest: toml::Table =
        site.read(&format!("manifests/second/{version}.toml")).parse().unwrap();
    floors(&site, &spec, manifest["check"]["script"].as_str().unwrap(), rewritten);
}

/// What no tuning can take away, each part alone.
fn floors(site: &Site, spec: &str, check: &str, rewritten_bytes: u64) {
    let prefix = site.ok(&format!("mlstore build {spec}")).text();
    site.write("check", format!("out={prefix}\n{check}"));
    let megabytes =
        [disk_bytes(site, "$MLSTORE_HOME") as u64, rewritten_bytes].map(|bytes| bytes / 1_000_000);
    let [pulled, second] = megabytes.map(|size| {
        format!(
            "dd if=/dev/zero of=zeros bs=16M count={size}MB iflag=count_bytes conv=fsync \
             oflag=direct"
        )
    });
    let link = format!("cp -al {prefix} linked");
    let check = format!("mlstore run {spec} -- bash -e check");
    let empty = wipe("zeros linked");
    let [pulled, second, link, check] = in_turns(
        site,
        ROUNDS,
        [&pulled, &second, &link, &check].map(|command| (empty.as_str(), command.as_str())),
    )
    .map(|figure| figure.time);
    println!(
        "the disk alone, for a pull's {} MB: {pulled:.2?}; for a second set's {} MB: {second:.2?}",
        megabytes[0], megabytes[1]
    );
    println!("hard-linking the tree: {link:.2?}; its check: {check:.2?}");
}

fn against_nix(site: &Site, spec: &str) {
    let [store, cache] = ["nix", "nix-cache"].map(|name| site.path(name).display().to_string());
    let path = site
        .ok(&format!(
            "nix key generate-secret --key-name team > nix.key; \
             unshare -cn nix store add-path --store {store} $(mlstore build {spec})"
        ))
        .text();
    let public = site.ok("nix key convert-secret-to-public < nix.key").text();

    let to = format!(
        "file://{cache}?compression=zstd&parallel-compression=true&secret-key={}",
        site.path("nix.key").display()
    );
    let [ours, nix] = in_turns(
        site,
        ROUNDS,
        [
            ("rm -rf cache", &format!("mlstore cache push {spec} --to cache --key team.key")),
            (
                "rm -rf nix-cache ~/.cache/nix",
                &format!("unshare -cn nix copy --from {store} --to {to} {path}"),
            ),
        ],
    );
    row("push", 1.5, ours, &[("Nix", nix)]);
    let [ours, nix] = in_turns(
        site,
        ROUNDS,
        [
            (&wipe("$MLSTORE_HOME"), &format!("mlstore build {spec} --cache cache")),
            (
                &wipe("nix"),
                &format!(
                    "unshare -cn nix copy --trusted-public-keys {public} --from file://{cache} \
                     --to {store} {path}"
                ),
            ),
        ],
    );
    row("pull", 1.5, ours, &[("Nix", nix)]);
    let [ours, nix] = in_turns(
        site,
        11,
        [
            ("", "mlstore verify"),
            ("", &format!("unshare -cn nix store verify --no-trust --store {store} {path}")),
        ],
    );
    row("verify", 1.5, ours, &[("Nix", nix)]);
}
