//! Goals that have no peer.

use std::time::Duration;

use crate::measure::{self, in_turns, once, wipe};
use crate::support::{Server, closed_port};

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
    site.scripted("hashed", "deps.build = ['clang@18']", "false");
    site.write("build", "! mlstore build hashed");
    let [start, build] =
        in_turns(&site, 21, [("", "mlstore debug failing -- true"), ("", "sh build")]);
    let bytes = measure::disk_bytes(&site, "$MLSTORE_HOME/views");
    println!(
        "starting the sandbox with Clang: {start}; a build, which first hashes {:.0} MB: {build}",
        bytes / 1e6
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
