//! The advice in messages. `support/hints.rs` checks what the other tests bring out; these cover
//! the messages that none does, and the check itself.

use crate::support::{Site, faults_in_advice, literals, repository};

/// Each line of the product's code that may be part of a message, with its holes filled.
fn messages() -> Vec<String> {
    let mut lines = Vec::new();
    for item in
        ["src", "store/src"].into_iter().flat_map(|it| walkdir::WalkDir::new(repository(it)))
    {
        let path = item.unwrap().into_path();
        if path.extension().is_none_or(|ending| ending != "rs") || path.ends_with("tests.rs") {
            continue;
        }
        let text = std::fs::read_to_string(path).unwrap();
        let code = text.split("#[test]").next().unwrap().split("\\\n").map(str::trim_start);
        let code = String::from_iter(code).replace("\\\"", "\"");
        let kept = code.lines().filter(|line| !line.trim_start().starts_with("//"));
        lines.extend(kept.filter(|line| line.contains('`')).map(fill_holes));
    }
    lines
}

fn fill_holes(line: &str) -> String {
    let line = line.replace("{{", "\u{1}").replace("}}", "\u{2}");
    let mut parts = line.split('{');
    let mut filled = parts.next().unwrap().to_string();
    for part in parts {
        let (hole, rest) = part.split_once('}').unwrap_or(("", part));
        filled += match hole {
            "platform" => "darwin-arm64",
            "from" => "",
            _ if filled.ends_with("`deps.") => "build",
            ":?" => "\"a\"",
            _ if filled.ends_with("finding = \"") => "too-new",
            _ if filled.ends_with("min-os = \"") => "14.0",
            _ => "a",
        };
        filled += rest;
    }
    filled.replace('\u{1}', "{").replace('\u{2}', "}")
}

#[test]
fn every_command_and_setting_in_any_message_is_one_that_mlstore_takes() {
    let messages = messages();
    assert!(messages.iter().filter(|line| line.contains("`mlstore ")).count() > 60);
    let faults = Vec::from_iter(messages.iter().flat_map(|line| faults_in_advice(line)));
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn every_flag_and_variable_in_any_message_is_in_the_manual() {
    let flags = Site::new().ok("mlstore man --to man; cat man/*").text().replace("\\-", "-");
    let variables = std::fs::read_to_string(repository("docs/commands.md")).unwrap();
    let messages = messages();
    let words = messages.iter().flat_map(|line| literals(line)).flat_map(|it| it.split(' ').next());
    let is_unknown = |word: &&str| match *word {
        // Those of pip and tar.
        "--no-binary" | "--sparse" => false,
        _ if word.starts_with("--") => !flags.contains(word),
        _ if word.starts_with("MLSTORE_") => !variables.contains(word),
        _ => false,
    };
    assert_eq!(Vec::from_iter(words.filter(is_unknown)), [""; 0]);
}

#[test]
fn bad_advice_is_noticed() {
    for advice in [
        "run `mlstore cache gc --no-such-flag`",
        "run `mlstore debug`",
        "set `host.oldest-os`",
        "set `deps.build = [\"cc\"]` in `mlstore.toml`",
        "set `min-os = \"14.0\"` under `[platform.darwin-arm64]`",
    ] {
        assert_eq!(faults_in_advice(advice).len(), 1, "{advice}");
    }
    let script = "printf 'error: a\\nhint: `mlstore log absent` prints it' >&2; exit 1";
    assert!(std::panic::catch_unwind(|| Site::new().sh(script)).is_err());
}
