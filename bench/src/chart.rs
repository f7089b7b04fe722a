// SPDX-License-Identifier: MIT OR Apache-2.0

//! A bar chart of the rows that have a target, as SVG.

use crate::report::Line;

/// The colours have enough contrast with both white and black.
const INK: &str = "#7a7f87";
const MET: &str = "#2f81d6";
const MISSED: &str = "#d9722b";

const WIDTH: usize = 760;
const TOP: usize = 56;
const PITCH: usize = 24;
/// Where the axis starts, and how long it is.
const LEFT: f64 = 130.0;
const SPAN: f64 = 440.0;

/// Each bar runs from 1x to the ratio to the best peer, on a log scale.
pub fn svg(lines: &[Line], unit: &str) -> String {
    let bars = lines.iter().filter_map(|line| {
        let (peer, value) = line.best_peer()?;
        let ratio = line.ratio(value).filter(|ratio| ratio.is_normal())?;
        Some((&line.name, peer, ratio, line.target?))
    });
    let bars = Vec::from_iter(bars);
    let powers = bars.iter().flat_map(|bar| [bar.2.log10(), bar.3.log10()]);
    let least = powers.clone().fold(0.0, f64::min).floor();
    let most = powers.fold(1.0, f64::max).ceil();
    let x = |ratio: f64| (LEFT + SPAN * (ratio.log10() - least) / (most - least)).round();
    let bottom = TOP + PITCH * bars.len();
    let height = bottom + 28;

    let title = format!("The best peer's figure over vsched's, in {unit}");
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="{INK}">"#
        ),
        format!("<title>{title}</title>"),
        format!(r#"<text x="{LEFT}" y="20" font-weight="bold">{title}</text>"#),
        format!(
            r#"<text x="{LEFT}" y="40">Further right is better. The upright mark is the target.</text>"#
        ),
    ];
    for power in least as i32..=most as i32 {
        let ratio = 10_f64.powi(power);
        let (x, y) = (x(ratio), bottom + 18);
        parts.extend([
            format!(r#"<path d="M{x} {TOP}V{bottom}" stroke="{INK}" opacity="0.4"/>"#),
            format!(r#"<text x="{x}" y="{y}" text-anchor="middle">{ratio}x</text>"#),
        ]);
    }
    for (index, &(name, peer, ratio, target)) in bars.iter().enumerate() {
        let (colour, verdict) = match ratio >= target {
            true => (MET, ""),
            false => (MISSED, ", missed"),
        };
        let y = TOP + PITCH * index + PITCH / 2;
        let (from, to, mark) = (x(1.0), x(ratio), x(target));
        let (left, right, decimals) = (
            LEFT - 10.0,
            LEFT + SPAN + 10.0,
            2 - (ratio >= 10.0) as usize,
        );
        parts.extend([
            format!(r#"<text x="{left}" y="{y}" dy="4" text-anchor="end">{name}</text>"#),
            format!(r#"<path d="M{from} {y}H{to}" stroke="{colour}" stroke-width="12"/>"#),
            format!(r#"<path d="M{mark} {y}m0 -10v20" stroke="{INK}" stroke-width="3"/>"#),
            format!(
                r#"<text x="{right}" y="{y}" dy="4">{ratio:.decimals$}x {peer}{verdict}</text>"#
            ),
        ]);
    }
    parts.join("\n") + "\n</svg>\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bar_reaches_the_ratio_to_the_best_peer() {
        let line = |name: &str, target| Line {
            name: name.into(),
            target,
            vsched: Some(1.0),
            peers: vec![("slow", 500.0), ("quick", 10.0)],
        };
        let svg = svg(&[line("aimed", Some(100.0)), line("aimless", None)], "ns");
        assert!(svg.contains(&format!(r#""M130 68H350" stroke="{MISSED}""#)));
        assert!(svg.contains("M570 68m") && svg.contains("10.0x quick, missed"));
        assert!(!svg.contains("aimless"));
    }
}
