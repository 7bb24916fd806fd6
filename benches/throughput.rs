//! Throughput of the splitter, the decoder and each format end to end, on the recorded corpus, and
//! of the shapes of input that could make a careless reader quadratic.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::path::Path;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use truetally::internals::{Frame, Parser, Splitter};
use truetally::steps::{Envelope, MAX_ENVELOPE_BYTES};
use truetally::{Capture, Format, MAX_EVENT_BYTES, Options, Origin, State};

/// A typical read from a pipe.
const CHUNK: usize = 64 * 1024;

fn read(text: &[u8], chunk: usize, options: &Options) -> State {
    let mut capture = Capture::new(Origin::new("bench"), options);
    text.chunks(chunk).try_for_each(|chunk| capture.feed(chunk)).unwrap();
    capture.finish().unwrap()
}

fn add_captures(folder: &Path, captures: &mut BTreeMap<Format, Vec<Vec<u8>>>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            add_captures(&path, captures);
        } else if path.extension().is_some_and(|kind| kind == "jsonl" || kind == "sse") {
            let text = std::fs::read(path).unwrap();
            let format =
                read(&text, CHUNK, &Options::default()).sources().find_map(|source| source.format);
            if let Some(format) = format {
                captures.entry(format).or_default().push(text);
            }
        }
    }
}

/// The corpus by format. The store's rows are server events, and its export is the normalized one.
fn corpus() -> BTreeMap<Format, Vec<Vec<u8>>> {
    let mut captures = BTreeMap::new();
    add_captures(&Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus"), &mut captures);
    let mut export = String::new();
    for text in captures.values().flatten() {
        let mut state = read(text, CHUNK, &Options::default());
        let lines = |entry: &truetally::Entry<'_>| {
            export.extend(
                entry.export().map(|record| serde_json::to_string(&record).unwrap() + "\n"),
            );
        };
        state.entries(lines).unwrap();
    }
    captures.insert(Format::Normalized, vec![export.into_bytes()]);
    captures
}

fn for_each_line(mut text: &[u8], mut visit: impl FnMut(&mut [u8], usize)) {
    let mut splitter = Splitter::new(MAX_EVENT_BYTES);
    while !text.is_empty() {
        let count = std::io::Read::read(&mut text, splitter.spare()).unwrap();
        splitter.commit(count);
        while let Some(frame) = splitter.next_frame() {
            if let Frame::Line { padded, len } = frame {
                visit(padded, len);
            }
        }
    }
}

fn stages(criterion: &mut Criterion) {
    let text = corpus()[&Format::CodexRollout].concat();
    let mut group = criterion.benchmark_group("stage");
    group.throughput(Throughput::Bytes(text.len() as u64));
    group.bench_function("split", |bench| {
        bench.iter(|| for_each_line(&text, |_, len| _ = black_box(len)))
    });
    let mut parser = Parser::default();
    let mut parse = |padded: &mut [u8], len| {
        _ = black_box(parser.parse(padded, len, |event| event.get("type").exists()))
    };
    group.bench_function("split-and-decode", |bench| {
        bench.iter(|| for_each_line(&text, &mut parse))
    });
}

fn formats(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("format");
    for (format, captures) in corpus() {
        group.throughput(Throughput::Bytes(captures.iter().map(|text| text.len() as u64).sum()));
        let modes: &[bool] = if format == Format::CodexRollout { &[false, true] } else { &[false] };
        for &skim in modes {
            let mut options = Options::default();
            options.skim = skim;
            let name = format!("{format}{}", if skim { "-skim" } else { "" });
            group.bench_function(name, |bench| {
                bench.iter(|| {
                    let mut state = State::new();
                    captures.iter().for_each(|text| state.merge(read(text, CHUNK, &options)));
                    state.summary().unwrap()
                });
            });
        }
    }

    let step = |nth| {
        format!(
            r#"{{\"type\":\"step_finish\",\"part\":{{\"id\":\"p{nth:05}\",\"tokens\":{{\"total\":9}}}}}}\n"#
        )
    };
    let events: String = (0..MAX_ENVELOPE_BYTES / step(0).len() - 1).map(step).collect();
    let text = format!(r#"{{"events_json":"{events}"}}"#);
    group.throughput(Throughput::Bytes(text.len() as u64));
    group.bench_function("steps", |bench| {
        bench.iter(|| {
            let mut envelope = Envelope::default();
            envelope.feed(text.as_bytes()).and_then(|()| envelope.finish()).unwrap()
        });
    });
}

/// Each shape runs at two sizes. Linear means the same throughput at both.
fn hostile(criterion: &mut Criterion) {
    fn lines(size: usize, line: fn(usize) -> String) -> String {
        (0..size / line(0).len()).map(line).collect()
    }
    type Shape = (&'static str, usize, fn(usize) -> String);
    let shapes: [Shape; 6] = [
        ("blank-lines", CHUNK, |size| "\n".repeat(size)),
        ("tiny-lines", CHUNK, |size| "{}\n".repeat(size / 3)),
        ("malformed-lines", CHUNK, |size| "{x\n".repeat(size / 3)),
        ("a-byte-at-a-time", 1, |size| {
            format!(r#"{{"type":"text","part":{{"text":"{}"}}}}"#, "\\\\".repeat(size / 2))
        }),
        ("unknown-types", CHUNK, |size| {
            lines(size, |nth| format!("{{\"type\":\"{:08}\"}}\n", 99_999_999 - nth))
        }),
        // Every id has the same value under the classic multiply-by-31 string hash.
        ("colliding-ids", CHUNK, |size| {
            lines(size, |nth| {
                let id: String =
                    (0..24).map(|bit| if nth >> bit & 1 == 0 { "Aa" } else { "BB" }).collect();
                format!(
                    "{{\"type\":\"step_finish\",\"part\":{{\"id\":\"{id}\",\"tokens\":{{\"total\":1}}}}}}\n"
                )
            })
        }),
    ];
    let mut group = criterion.benchmark_group("hostile");
    for (name, chunk, make) in shapes {
        for size in [200_000, 2_000_000] {
            let text = format!("{{\"type\":\"step_start\",\"part\":{{}}}}\n{}", make(size));
            group.throughput(Throughput::Bytes(text.len() as u64));
            group.bench_function(BenchmarkId::new(name, size), |bench| {
                bench.iter(|| read(text.as_bytes(), chunk, &Options::default()));
            });
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(800));
    targets = stages, formats, hostile
}
criterion_main!(benches);
