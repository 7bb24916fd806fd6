//! Help, completions and man pages cover every command that the binary has.

use std::fs;

use crate::common::truetally;

fn stdout(words: &[&str]) -> String {
    let output = truetally().args(words).assert().success().get_output().stdout.clone();
    String::from_utf8(output).unwrap()
}

/// The command `words` and all the commands under it, each with its help.
fn commands(words: &[&str]) -> Vec<(String, String)> {
    let help = stdout(&[words, &["--help"]].concat());
    let list = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let names = list
        .take_while(|line| !line.is_empty())
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|&name| !name.is_empty() && name != "help");
    let mut all: Vec<_> = names.flat_map(|name| commands(&[words, &[name]].concat())).collect();
    all.push(([&["truetally"], words].concat().join(" "), help));
    all
}

#[test]
fn every_help_has_an_example_of_its_command() {
    let commands = commands(&[]);
    assert!(commands.iter().any(|(name, _)| name == "truetally sum"));
    for (name, help) in commands {
        let example = help.split_once("\nExample").map(|(_, example)| example);
        assert!(example.is_some_and(|example| example.contains(&name)), "{name}:\n{help}");
    }
}

#[test]
fn completions_know_every_command_in_every_shell() {
    let commands = commands(&[]);
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let script = stdout(&["completions", shell]);
        for word in commands.iter().flat_map(|(name, _)| name.split(' ')).chain(["keep-going"]) {
            assert!(script.contains(word), "{shell} lacks {word}");
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn bash_completes_a_flag() {
    let press_tab = "COMP_WORDS=(truetally sum --allow); COMP_CWORD=2
        _truetally truetally --allow sum; echo $COMPREPLY";
    let script = stdout(&["completions", "bash"]) + press_tab;
    assert_cmd::Command::new("bash").write_stdin(script).assert().stdout("--allow-partial\n");
}

#[test]
fn every_command_has_a_man_page_with_its_example() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("man1");
    truetally().arg("man").arg(&folder).assert().success();
    for (name, _) in commands(&[]) {
        let page = fs::read_to_string(folder.join(name.replace(' ', "-") + ".1")).unwrap();
        assert!(page.contains(".SH SYNOPSIS") && page.contains("Example"), "{name}");
    }
    assert_eq!(stdout(&["man"]), fs::read_to_string(folder.join("truetally.1")).unwrap());
}
