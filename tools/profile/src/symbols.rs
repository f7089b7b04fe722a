// SPDX-License-Identifier: MIT OR Apache-2.0

//! Names for addresses, from the guest's kallsyms and from ELF files.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use object::{Object, ObjectSegment, ObjectSymbol, SymbolKind};

use crate::{PAGE, Result, Sample};

/// A function, and the file that it comes from.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Function {
    pub image: String,
    pub name: String,
}

impl Function {
    pub fn new(image: &str, symbol: &str) -> Self {
        let name = format!("{:#}", rustc_demangle::demangle(symbol));
        Self {
            image: image.to_owned(),
            name,
        }
    }
}

/// Functions by their first address.
#[derive(Default)]
pub struct Symbols(BTreeMap<u64, Function>);

impl Symbols {
    /// The kernel's functions and its modules'.
    pub fn from_kallsyms(text: &str) -> Result<Self> {
        let mut symbols = Self::default();
        for line in text.lines() {
            let fields: Vec<_> = line.split_whitespace().collect();
            if let [address, "t" | "T" | "w" | "W", name, module @ ..] = fields.as_slice() {
                let module = module
                    .first()
                    .map(|name| format!("{}.ko", name.trim_matches(['[', ']'])));
                let image = module.as_deref().unwrap_or("vmlinux");
                symbols.add(u64::from_str_radix(address, 16)?, image, name);
            }
        }
        Ok(symbols)
    }

    fn add(&mut self, address: u64, image: &str, name: &str) {
        // The assembler's labels are not functions. Of two aliases, kallsyms lists the better first.
        if !name.starts_with(['$', '.']) {
            self.0
                .entry(address)
                .or_insert_with(|| Function::new(image, name));
        }
    }

    /// The function that holds `address`, and the offset into it.
    pub fn find(&self, address: u64) -> Option<(&Function, u64)> {
        let (start, function) = self.0.range(..=address).next_back()?;
        Some((function, address - start))
    }
}

/// A program or a vDSO.
pub struct Image {
    pub symbols: Symbols,
    /// The link address and the contents of each page.
    pages: Vec<(u64, Vec<u8>)>,
}

impl Image {
    pub fn load(path: &Path) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let bytes = fs::read(path)?;
        let elf = object::File::parse(&*bytes)?;

        let mut symbols = Symbols::default();
        for symbol in elf.dynamic_symbols().chain(elf.symbols()) {
            if symbol.kind() == SymbolKind::Text {
                symbols.add(symbol.address(), &name, symbol.name()?);
            }
        }

        // The PLT has no symbol.
        symbols.add(0, &name, "?");

        let mut pages = Vec::new();
        for segment in elf.segments() {
            let padding = segment.address() % PAGE;
            let mapped = [&vec![0; padding as usize], segment.data()?].concat();
            let addresses = (segment.address() - padding..).step_by(PAGE as usize);
            pages.extend(addresses.zip(mapped.chunks(PAGE as usize).map(<[u8]>::to_vec)));
        }
        Ok(Self { symbols, pages })
    }

    /// Finds the page that most of `samples`, which share a page, came from. It goes by their
    /// bytes, because a vDSO has another address in each process. Returns the number that match
    /// and the page's link address.
    pub fn best_page(&self, samples: &[Sample]) -> Option<(usize, u64)> {
        let matches = |page: &[u8]| samples.iter().filter(|sample| sample.is_in(page)).count();
        let in_place = |address| address == samples[0].address / PAGE * PAGE;
        let scores = self
            .pages
            .iter()
            .map(|(address, page)| (matches(page), *address));
        // The kernel patches a few instructions of its own vDSO.
        let likely = scores.filter(|&(score, _)| score * 10 >= samples.len() * 9);
        likely.max_by_key(|&(score, address)| (score, in_place(address)))
    }
}
