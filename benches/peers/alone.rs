//! Goals that have no peer.

use std::time::{Duration, Instant};

use crate::measure::{self, in_turns, once, wipe};
use crate::support::{Server, closed_port, repository};

const PUSH: &str = "mlstore cache push --to cache --key team.key";

pub fn goals() {
    let site = measure::site().with_team_key();
    let prefix = site
        .ok("mlstore build clang@18 python-numpy@3.9 > /dev/null; \
             mlstore build tensorflow-cpu@2.8.0")
        .text();
    let [idle, audit] = in_turns(
        &site,
        11,
        [("", "mlstore build tensorflow-cpu@2.8.0"), ("", &format!("mlstore doctor {prefix}"))],
    );
    println!("a build with nothing to do: {idle}\nauditing TensorFlow's closure: {audit}");

    site.scripted("failing", "deps.build = ['clang@18']", "false");
    site.fails("mlstore build failing --keep-failed");
    println!(
        "starting the sandbox with Clang: {}",
        in_turns(&site, 21, [("", "mlstore debug failing -- true")])[0]
    );
    site.plain("small", &[("file", "")], "");
    let refused =
        format!("mlstore build small --dry-run --cache http://127.0.0.1:{}", closed_port());
    println!("a cache that refuses the connection: {}", in_turns(&site, 5, [("", &refused)])[0]);

    site.ok(&format!("{PUSH} python-numpy@3.9"));
    let [near, far] = [0, 50].map(|delay| {
        let folder = site.path("cache");
        Server::start(move |request| {
            std::thread::sleep(Duration::from_millis(delay));
            request.send_from(&folder);
        })
    });
    let [a, b] = [&near, &far]
        .map(|server| format!("mlstore build python-numpy@3.9 --cache {}", server.url));
    let empty = wipe("$MLSTORE_HOME");
    let [quick, slow] = in_turns(&site, 5, [(&empty, &a), (&empty, &b)]);
    println!(
        "pulling Python in {} requests: {quick}; with 50 ms for each: {slow}",
        far.requests() / 6
    );
}

pub fn stacks() {
    let site = measure::site();
    site.ok("mlstore fetch ludwig@0.6.4");
    println!(
        "installing Ludwig, with its sdists and its check: {}",
        once(&site, "mlstore build ludwig@0.6.4")
    );
    // The same numpy in a folder that Python may write, so that all its bytecode is there.
    let python = site.ok("mlstore build python-numpy@3.9").text();
    site.ok(&format!(
        "{python}/bin/python -m venv --without-pip venv; \
         cp -r --no-preserve=mode {python}/lib/python3.9/site-packages/numpy \
         venv/lib/python3.9/site-packages
        ln -s {python}/lib/*.so* venv/lib; echo import numpy > load.py"
    ));
    let joined = site.ok("mlstore run ludwig@0.6.4 -- which python").text();
    let commands = [
        format!("{python}/bin/python load.py"),
        format!("{joined} load.py"),
        format!("{} load.py", site.path("venv/bin/python").display()),
    ];
    let [alone, joined, venv] =
        in_turns(&site, 21, commands.each_ref().map(|command| ("", command.as_str())));
    println!(
        "import numpy: {alone}; \
         beside Ludwig's wheels: {joined}; in a warm virtual environment: {venv}"
    );
}

const PATCH: &str = "--- a/tensorflow/lite/kernels/floor.cc\n\
                     +++ b/tensorflow/lite/kernels/floor.cc\n@@ -1,0 +1,1 @@\n\
                     +__attribute__((used, retain)) static const char patched[] = \"patched\";\n";

/// TensorFlow Lite fails at its last step, gets a patch to one file, and is resumed.
pub fn rebuild() {
    let site = measure::site().with_team_key();
    let manifest =
        std::fs::read_to_string(repository("manifests/tensorflow-lite/2.14.1.toml")).unwrap();
    let write = |text: &str| site.write("manifests/tensorflow-lite/2.14.1.toml", text);
    let patched = manifest.replacen("strip = 1\n", "strip = 1\npatches = ['one.patch']\n", 1);
    site.write("manifests/tensorflow-lite/one.patch", PATCH);
    site.ok("mlstore fetch tensorflow-lite; \
             mlstore build clang@18 cmake ninja pkg-config tensorflow-lite-deps");

    write(&manifest.replace("'3 9'", "'never'"));
    let started = Instant::now();
    site.fails("mlstore build tensorflow-lite --keep-failed").says("check script failed");
    let full = started.elapsed();
    write(&manifest);
    site.ok("cp -a $MLSTORE_HOME/work kept; mlstore build tensorflow-lite --resume; \
             cp -a kept/. $MLSTORE_HOME/work");
    // Only to measure the download: it spares building both versions again from the start.
    let push = format!(
        "sed -i 's/\"resumed\": true/\"resumed\": false/' $MLSTORE_HOME/records/*; \
         {PUSH} tensorflow-lite"
    );
    let server = Server::of_folder(site.path("cache"));
    let teammate = site.teammate("two").with("MLSTORE_CACHES", &server.url);
    site.ok(&push);
    teammate.ok("mlstore build tensorflow-lite-deps");
    let pull = || {
        let before = server.sent_bytes();
        teammate.ok("mlstore build tensorflow-lite --no-build");
        server.sent_bytes() - before
    };
    let whole = pull();
    write(&patched);
    println!(
        "a full build: {full:.0?}; resumed after the patch: {}",
        once(&site, "mlstore build tensorflow-lite --resume")
    );
    site.ok(&push);
    println!("pulling it: {whole} bytes; pulling the patched one after it: {} bytes", pull());
}
