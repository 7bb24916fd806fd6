//! Imports that are killed, or run side by side, end with the exact total.

use std::fs;
use std::process::{Child, Command, Stdio};

use crate::common::{json, result, sum};
use crate::ledger_support::{Scratch, step};

/// Enough captures for an import to need more than one batch.
const FILES: u64 = 70;

/// Writes the first `steps` of each capture, and returns their total. Each capture also holds a
/// step of the next one, so that concurrent imports share ids as well as files.
fn write_archive(scratch: &Scratch, steps: u64) -> u64 {
    let tokens = |file, nth| 100 + 7 * file + nth;
    let line = |file, nth| step(&format!("s{file}"), &format!("p{file}-{nth}"), tokens(file, nth));
    for file in 0..FILES {
        let own = (0..steps).map(|nth| line(file, nth));
        let text: String = [line((file + 1) % FILES, 0)].into_iter().chain(own).collect();
        scratch.write(&format!("in/{file:03}.jsonl"), text);
    }
    (0..FILES).flat_map(|file| (0..steps).map(move |nth| tokens(file, nth))).sum()
}

fn start_import(scratch: &Scratch) -> Child {
    Command::new(env!("CARGO_BIN_EXE_truetally"))
        .args(["ledger", "import", "--json", "--ledger"])
        .args([&scratch.ledger, &scratch.path("in")])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

#[track_caller]
fn assert_exact(scratch: &Scratch, total: u64) {
    let verdict = json(&scratch.run(&["verify", "--json"]));
    let is_exact = verdict["totalTokens"] == total && verdict["captures"] == FILES;
    assert!(verdict["ok"] == true && is_exact, "{verdict} should have {total} tokens");
}

#[cfg(unix)]
#[test]
fn two_hundred_kills_at_random_moments_lose_and_double_nothing() {
    use std::os::unix::process::ExitStatusExt;
    use std::time::Instant;

    let (scratch, mut rng) = (Scratch::new(), fastrand::Rng::with_seed(6));
    let (mut kills, mut mid_write) = (0, 0);
    // Each round has a first import to kill, and then one that replaces grown files.
    while kills < 200 || mid_write == 0 {
        for steps in [1, 2] {
            let total = write_archive(&scratch, steps);
            let mut timeout = time_an_import(&scratch);
            for _ in 0..10 {
                let mut import = start_import(&scratch);
                std::thread::sleep(timeout.mul_f64(rng.f64()));
                import.kill().unwrap();
                let output = import.wait_with_output().unwrap();
                if output.status.signal().is_none() {
                    assert!(output.status.success(), "{output:?}");
                    timeout /= 2;
                    continue;
                }
                kills += 1;
                mid_write += u32::from(scratch.path("ledger.db-journal").exists());
                // When this check is skipped, the next import is the first to open the ledger after
                // the kill.
                if scratch.ledger.exists() && rng.u8(..5) == 0 {
                    scratch.assert_sound();
                }
            }
            scratch.import(["in"]);
            assert_exact(&scratch, total);
        }
        fs::remove_file(&scratch.ledger).unwrap();
    }

    /// How long the next import would take, measured on a copy of the ledger.
    fn time_an_import(scratch: &Scratch) -> std::time::Duration {
        let copy = Scratch::new();
        if scratch.ledger.exists() {
            fs::copy(&scratch.ledger, &copy.ledger).unwrap();
        }
        let started = Instant::now();
        copy.import([scratch.path("in")]);
        started.elapsed()
    }
}

#[test]
fn eight_importers_at_once_store_each_capture_once() {
    let scratch = Scratch::new();
    for (steps, outcome) in [(2, "added"), (3, "updated")] {
        let total = write_archive(&scratch, steps);
        let importers: Vec<_> = (0..8).map(|_| start_import(&scratch)).collect();
        let stored = importers.into_iter().map(|importer| {
            let output = importer.wait_with_output().unwrap();
            assert!(output.status.success(), "{output:?}");
            json(&output)[outcome].as_u64().unwrap()
        });
        assert_eq!(stored.sum::<u64>(), FILES);
        assert_exact(&scratch, total);
        assert_eq!(result(&scratch.show(&[])), result(&sum([scratch.path("in")])));
    }
}

#[test]
fn importers_that_race_a_growing_file_leave_no_trace_of_its_torn_lines() {
    use std::io::Write;

    let scratch = Scratch::new();
    let text: String = (0..400).map(|nth| step("s", &format!("p{nth}"), 10)).collect();
    let path = scratch.write("in/run.jsonl", "");
    let mut file = fs::OpenOptions::new().append(true).open(&path).unwrap();
    let mut importers = Vec::new();
    for chunk in text.as_bytes().chunks(text.len() / 16 + 1) {
        file.write_all(chunk).unwrap();
        importers.push(start_import(&scratch));
    }
    for importer in importers {
        let output = importer.wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    assert_eq!(result(&scratch.show(&[])), result(&sum([path])));
    scratch.assert_sound();
}
