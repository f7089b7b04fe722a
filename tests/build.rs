// SPDX-License-Identifier: MIT OR Apache-2.0

//! Turns the Rust examples in the manual into the cases of the `guide` kselftest.
//!
//! As in rustdoc, a block is a whole program or the body of one that ends in `Ok::<(), E>(())`,
//! and one marked `rust,no_run` is only compiled.

use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

const PAGES: &[&str] = &[
    "README",
    "docs/guide",
    "docs/io",
    "docs/ipc",
    "docs/kernel-tasks",
];

fn main() -> Result<(), Box<dyn Error>> {
    let (mut code, mut cases) = (String::new(), String::new());
    for page in PAGES {
        let path = format!("../{page}.md");
        println!("cargo::rerun-if-changed={path}");
        let text = fs::read_to_string(&path).map_err(|error| format!("{path}: {error}"))?;
        let mut lines = (1..).zip(text.lines());
        while let Some((number, fence)) = lines.find(|(_, line)| line.starts_with("```rust")) {
            let name = format!("{}_line_{number}", page.trim_start_matches("docs/"));
            let name = name.replace('-', "_").to_lowercase();
            let block = lines.by_ref().take_while(|(_, line)| *line != "```");
            writeln!(
                code,
                "mod {name} {{\n{}",
                program(block.map(|(_, line)| line))
            )?;
            writeln!(code, "pub(super) fn case() {{ super::check(main()) }} }}")?;
            match fence {
                "```rust" => write!(cases, "Case::new({name:?}, {name}::case),")?,
                "```rust,no_run" => writeln!(code, "const _: fn() = {name}::case;")?,
                _ => return Err(format!("{path}:{number}: use rust or rust,no_run").into()),
            }
        }
    }
    writeln!(code, "fn examples() -> Vec<Case> {{ vec![{cases}] }}")?;
    let output = Path::new(&env::var("OUT_DIR")?).join("examples.rs");
    Ok(fs::write(output, code)?)
}

fn program<'a>(block: impl Iterator<Item = &'a str>) -> String {
    let lines = block.map(|line| line.strip_prefix("# ").unwrap_or(line));
    let text = Vec::from_iter(lines).join("\n");
    if text.contains("fn main(") {
        text
    } else {
        format!("fn main() -> Result<(), impl std::fmt::Debug> {{\n{text}\n}}")
    }
}
