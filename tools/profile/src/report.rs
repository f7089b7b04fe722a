// SPDX-License-Identifier: MIT OR Apache-2.0

//! Turns the plugin's counts into a table by function and a listing by instruction.

mod symbols;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Write;
use std::ops::Range;
use std::process::ExitCode;
use std::{env, fs};

use symbols::{Function, Image, Symbols};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PAGE: u64 = 4096;
/// OpenSBI runs untranslated, from the start of the machine's memory.
const FIRMWARE: Range<u64> = 0x8000_0000..0x8020_0000;
const TABLE_ROWS: usize = 40;

/// One line of the plugin's output.
struct Sample<'a> {
    address: u64,
    host_page: u64,
    bits: u32,
    count: u64,
    disassembly: &'a str,
}

impl<'a> Sample<'a> {
    fn parse(line: &'a str) -> Result<Self> {
        let mut fields = line.splitn(5, ' ');
        let mut number = || u64::from_str_radix(fields.next().unwrap_or_default(), 16);
        Ok(Self {
            address: number()?,
            host_page: number()?,
            bits: number()?.try_into()?,
            count: number()?,
            disassembly: fields.next().unwrap_or_default().trim_end(),
        })
    }

    fn page(&self) -> (u64, u64) {
        (self.address / PAGE, self.host_page)
    }

    /// Whether `page` has this instruction at this offset.
    fn is_in(&self, page: &[u8]) -> bool {
        let offset = (self.address % PAGE) as usize;
        let length = if self.bits & 3 == 3 { 4 } else { 2 };
        let length = length.min(PAGE as usize - offset);
        page.get(offset..offset + length) == Some(&self.bits.to_le_bytes()[..length])
    }
}

/// What one function ran.
#[derive(Default)]
struct Cost<'a> {
    total: u64,
    /// Counts by offset and disassembly.
    instructions: BTreeMap<(u64, &'a str), u64>,
}

fn attribute<'a>(
    samples: &[Sample<'a>],
    kernel: &Symbols,
    images: &[Image],
) -> Vec<(Function, Cost<'a>)> {
    let mut costs = BTreeMap::<Function, Cost>::new();
    for page in samples.chunk_by(|a, b| a.page() == b.page()) {
        let start = page[0].address / PAGE * PAGE;
        let source = if start > i64::MAX as u64 {
            Some((kernel, start))
        } else {
            let found = images
                .iter()
                .filter_map(|image| Some((image, image.best_page(page)?)));
            let best = found.max_by_key(|&(_, (score, _))| score);
            best.map(|(image, (_, linked))| (&image.symbols, linked))
        };
        let nameless = Function::new(
            if FIRMWARE.contains(&start) {
                "firmware"
            } else {
                "unknown"
            },
            "?",
        );
        for sample in page {
            let (function, offset) = source
                .and_then(|(symbols, linked)| symbols.find(linked + sample.address % PAGE))
                .unwrap_or((&nameless, sample.address));
            let cost = costs.entry(function.clone()).or_default();
            cost.total += sample.count;
            // A comment holds an absolute address, which differs between processes.
            let disassembly = sample
                .disassembly
                .split('#')
                .next()
                .unwrap_or_default()
                .trim_end();
            *cost.instructions.entry((offset, disassembly)).or_default() += sample.count;
        }
    }
    let mut costs = Vec::from_iter(costs);
    costs.sort_by_key(|(_, cost)| Reverse(cost.total));
    costs
}

fn print_table(costs: &[(Function, Cost)], per: f64) {
    let total: u64 = costs.iter().map(|(_, cost)| cost.total).sum();
    let row = |count: u64, image: &str, name: &str| {
        let (each, share) = (count as f64 / per, 100.0 * count as f64 / total as f64);
        println!(
            "{}",
            format!("{each:12.1} {share:5.1}%  {image:12} {name}").trim_end()
        );
    };

    println!("instructions  share  {:12} function", "image");
    let mut images = BTreeMap::<&str, u64>::new();
    for (rank, (function, cost)) in costs.iter().enumerate() {
        *images.entry(&function.image).or_default() += cost.total;
        if rank < TABLE_ROWS {
            row(cost.total, &function.image, &function.name);
        }
    }
    println!();
    images
        .into_iter()
        .for_each(|(image, count)| row(count, image, ""));
    row(total, "total", "");
}

fn listing(costs: &[(Function, Cost)], per: f64) -> Result<String> {
    let mut text = String::new();
    for (Function { image, name }, cost) in costs {
        writeln!(text, "{:12.2}  {image} {name}", cost.total as f64 / per)?;
        for ((offset, disassembly), &count) in &cost.instructions {
            writeln!(
                text,
                "{:12.2}    +{offset:<6x} {disassembly}",
                count as f64 / per
            )?;
        }
        writeln!(text)?;
    }
    Ok(text)
}

fn report() -> Result<()> {
    let args: Vec<String> = env::args().skip(1).collect();
    let [per, counts, kallsyms, listing_path, elf_files @ ..] = args.as_slice() else {
        return Err("usage: profile-report ITERATIONS COUNTS KALLSYMS LISTING [ELF]...".into());
    };
    let per = per.parse()?;

    let counts = fs::read_to_string(counts)?;
    let mut samples = counts
        .lines()
        .map(Sample::parse)
        .collect::<Result<Vec<_>>>()?;
    if samples.is_empty() {
        return Err(
            "nothing was counted: the program must run `slti zero, zero, 1` to start".into(),
        );
    }
    samples.sort_by_key(Sample::page);

    let kernel = Symbols::from_kallsyms(&fs::read_to_string(kallsyms)?)?;
    let load =
        |path: &String| Ok(Image::load(path.as_ref()).map_err(|error| format!("{path}: {error}"))?);
    let images = elf_files.iter().map(load).collect::<Result<Vec<_>>>()?;

    let costs = attribute(&samples, &kernel, &images);
    fs::write(listing_path, listing(&costs, per)?)?;
    print_table(&costs, per);
    Ok(())
}

fn main() -> ExitCode {
    if let Err(error) = report() {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
