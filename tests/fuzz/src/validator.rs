//! The validator accepts what its plain twin accepts, and answers as the parser does.

#![no_main]

#[path = "../../library/validator_twin.rs"]
mod twin;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let line = data.split(|&byte| byte == b'\n').next().unwrap_or_default();
    // The same tokens again, at another place in their blocks.
    let indent = data.len() % 64;
    twin::check(&[format!(r#"{{"{:indent$}":"#, "").as_bytes(), line, b"}"].concat());
    twin::check(line);
});
