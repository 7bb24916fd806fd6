//! Keeps the manual true: its commands run, its links lead somewhere, and its lists are complete.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use crate::common;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn pages() -> Vec<PathBuf> {
    let docs = common::files(&Path::new(ROOT).join("docs")).into_iter();
    let pages = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.chain([Path::new(ROOT).join("README.md")]).collect()
}

fn page(name: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(name)).unwrap()
}

/// An `sh` block, with the `text` block that directly follows it.
struct Example<'a> {
    commands: &'a str,
    shown: Option<&'a str>,
}

fn examples(page: &str) -> Vec<Example<'_>> {
    let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap());
    let examples = blocks.map(|(commands, rest)| Example {
        commands,
        shown: rest.strip_prefix("\n\n```text\n").and_then(|text| text.split("```").next()),
    });
    examples.collect()
}

/// Whether `printed` is `shown`, in which a line `...` stands for any lines.
fn matches(shown: &[&str], printed: &[&str]) -> bool {
    match shown {
        [] => printed.is_empty(),
        ["...", rest @ ..] => (0..=printed.len()).any(|skip| matches(rest, &printed[skip..])),
        [line, rest @ ..] => printed.first() == Some(line) && matches(rest, &printed[1..]),
    }
}

/// What each example prints on stdout and stderr, when they run in order beside the corpus.
fn run_examples(page: &Path, examples: &[Example<'_>]) -> Vec<String> {
    let binaries = Path::new(env!("CARGO_BIN_EXE_truetally")).parent().unwrap();
    let script: String =
        examples.iter().map(|one| format!("{}printf '\\0'\n", one.commands)).collect();
    let scratch = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(common::corpus(""), scratch.path().join("corpus")).unwrap();
    let output = Command::new("bash")
        .args(["-e", "-c", &format!("exec 2>&1\n{script}")])
        .current_dir(scratch.path())
        .env_clear()
        .env("PATH", format!("{}:{}", binaries.display(), env::var("PATH").unwrap()))
        .env("HOME", scratch.path())
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success(),
        "{}: {}",
        page.display(),
        printed.rsplit('\0').next().unwrap()
    );
    printed.split('\0').map(str::to_owned).collect()
}

/// Commands that need an agent or an install are fenced as `console`, and do not run. With
/// `WRITE_DOCS=1`, a page that shows something else gets what was printed.
#[test]
fn every_sh_block_runs_and_prints_what_its_page_shows() {
    fn lines(text: &str) -> Vec<&str> {
        text.lines().map(str::trim_end).collect()
    }
    let (mut compared, mut faults) = (0, String::new());
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let (examples, mut mended) = (examples(&text), text.clone());
        for (Example { commands, shown }, printed) in
            examples.iter().zip(run_examples(&page, &examples))
        {
            let Some(shown) = shown else { continue };
            compared += 1;
            if !matches(&lines(shown), &lines(&printed)) {
                faults += &format!(
                    "\n{}:\n{commands}--- shows\n{shown}--- prints\n{printed}",
                    page.display()
                );
                let block = |output: &str| format!("{commands}```\n\n```text\n{output}```");
                mended = mended.replacen(&block(shown), &block(&printed), 1);
            }
        }
        if mended != text && env::var_os("WRITE_DOCS").is_some() {
            fs::write(&page, mended).unwrap();
        }
    }
    assert!(faults.is_empty(), "{faults}");
    assert!(compared > 5);
}

#[test]
fn every_link_leads_to_a_file_and_the_readme_lists_every_page() {
    for path in pages() {
        let text = fs::read_to_string(&path).unwrap();
        let targets = text.split("](").skip(1).map(|rest| rest.split([')', '#']).next().unwrap());
        for target in targets.filter(|target| !target.starts_with("http")) {
            assert!(path.parent().unwrap().join(target).exists(), "{}: {target}", path.display());
        }
        let name = path.strip_prefix(ROOT).unwrap().to_str().unwrap();
        assert!(name == "README.md" || page("README.md").contains(&format!("]({name})")), "{name}");
    }
}

#[test]
fn every_code_is_listed_with_its_remedy() {
    for code in truetally::Code::ALL {
        let row = format!("| `{code}` | {} | {} |", code.meaning(), code.next());
        assert!(page("docs/codes.md").contains(&row), "{row}");
    }
}

#[test]
fn the_architecture_page_names_every_module() {
    for entry in Path::new(ROOT).join("src").read_dir().unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(page("docs/architecture.md").contains(&format!("`{name}")), "{name}");
    }
}

#[test]
fn the_digest_is_what_its_definition_says() {
    use sha2::{Digest, Sha256};
    let folder = tempfile::tempdir().unwrap();
    let record = serde_json::json!({
        "schemaVersion": 1, "eventId": "e", "attemptId": "a", "type": "usage", "counterId": "c",
        "counterEpoch": "1", "basis": "delta", "usage": {"inputTokens": 5, "outputTokens": 2},
    });
    let counts = [7, 5, 2, u64::MAX, u64::MAX, u64::MAX].map(u64::to_be_bytes);
    let entry = Sha256::digest(
        [b"U\0\0\0\x07unknown\0\0\0\x01a\0\0\0\x03a/e", counts.as_flattened()].concat(),
    );
    let threads = Sha256::digest(Sha256::digest(entry));
    let digest = Sha256::new_with_prefix("truetally-digest-1").chain_update(threads).finalize();
    let hex: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    let summary = common::sum([common::write_events(folder.path(), "a.jsonl", &[record])]);
    assert_eq!(summary["digest"], format!("sha256:{hex}"));
}
