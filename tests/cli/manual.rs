//! The README, the docs, `--help`, completions and the man page.

use crate::support::{Site, repository};

#[cfg(target_os = "linux")]
#[test]
fn the_commands_of_the_readme_and_of_getting_started_work() {
    let site = Site::new().with("SHELL", "/bin/bash");
    site.copy_in("examples", "examples");
    site.ok(&crate::support::commands_in("README.md")).says("TensorFlow 2.8.0");
    let registry = crate::support::Registry::start(&site, false, false, "");
    site.with("REGISTRY", &registry.host)
        .ok(&crate::support::commands_in("docs/getting-started.md"))
        .says("/demo:1")
        .says("\n2.2.6\n")
        .says("Hello from")
        .says("pulling hello")
        .says("wrote ../demo.tar");
}

fn subcommands(site: &Site, path: &str) -> Vec<String> {
    let help = site.ok(&format!("mlstore {path} --help")).says("Example:\n  ").text();
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names =
        listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help");
    names
        .flat_map(|name| {
            let path = format!("{path} {name}").trim().to_string();
            subcommands(site, &path).into_iter().chain([path])
        })
        .collect()
}

#[test]
fn every_command_has_an_example_a_man_page_and_a_line_in_the_docs() {
    let site = Site::new();
    let all = subcommands(&site, "");
    let page = std::fs::read_to_string(repository("docs/commands.md")).unwrap();
    assert!(all.len() > 25);
    site.ok("mlstore man --to man; mlstore man").says(".TH mlstore 1");
    for command in all {
        assert!(page.contains(&format!("`{command}")), "{command}");
        assert!(
            site.path(&format!("man/mlstore-{}.1", command.replace(' ', "-"))).exists(),
            "{command}"
        );
    }
}

#[test]
fn completions_work_in_real_shells() {
    let site = Site::new().using("test-tools");
    site.ok("mlstore completions bash > script; source ./script; \
             COMP_WORDS=(mlstore ver) COMP_CWORD=1; _mlstore mlstore ver mlstore; \
             echo ${COMPREPLY[@]}")
        .prints("verify");
    site.ok("fish -c 'mlstore completions fish | source; complete -C \"mlstore cache k\"'")
        .says("keygen");
    site.ok("mlstore completions zsh > script; zsh -n script; cat script")
        .says("keygen")
        .never_says("__sandbox");
}
