// SPDX-License-Identifier: MIT OR Apache-2.0

//! The table for people and the TSV for programs.

/// Stands for a figure that was not measured.
const ABSENT: &str = "-";

/// Ends the name of a figure that counts missed deadlines, and is not a time.
pub const MISSED: &str = "-missed";

/// One figure of one row, for every contestant. Lower is better.
pub struct Line {
    pub name: String,
    /// The least ratio to the best peer that counts as met.
    pub target: Option<f64>,
    pub vsched: Option<f64>,
    pub peers: Vec<(&'static str, f64)>,
}

impl Line {
    /// Prints the peers from the best down, with the verdict beside the best.
    pub fn print(&self) {
        let mut peers = self.peers.clone();
        peers.sort_by(|a, b| a.1.total_cmp(&b.1));
        for (rank, (peer, value)) in peers.into_iter().enumerate() {
            let (name, vsched, verdict) = match rank {
                0 => (&*self.name, show(self.vsched, 0), self.verdict(value)),
                _ => ("", String::new(), String::new()),
            };
            let (ratio, value) = (show(self.ratio(value), 2), show(Some(value), 0));
            print_cells([name, &vsched, peer, &value, &ratio, &verdict]);
        }
    }

    pub fn best_peer(&self) -> Option<(&'static str, f64)> {
        self.peers
            .iter()
            .copied()
            .min_by(|a, b| a.1.total_cmp(&b.1))
    }

    pub fn ratio(&self, peer: f64) -> Option<f64> {
        let ratio = peer / self.vsched?;
        ratio.is_finite().then_some(ratio)
    }

    fn verdict(&self, best_peer: f64) -> String {
        let Some(target) = self.target else {
            return String::new();
        };
        let verdict = match self.ratio(best_peer) {
            Some(ratio) if ratio >= target => "met",
            Some(_) => "MISSED",
            None => "not measured",
        };
        format!("{target}x ({:.0}): {verdict}", best_peer / target)
    }
}

pub fn print_header(unit: &str) {
    println!("Figures are in {unit}. The ratio is the peer's figure over vsched's.");
    print_cells(["row", "vsched", "peer", "value", "ratio", "target"]);
}

/// A header, then one line for each figure and peer.
pub fn tsv(lines: &[Line], unit: &str) -> String {
    let mut text = String::from("row\tunit\tvsched\tpeer\tpeer_value\tratio\n");
    for line in lines {
        let (row, vsched) = (&line.name, show(line.vsched, 1));
        let unit = if row.ends_with(MISSED) {
            "deadlines"
        } else {
            unit
        };
        for &(peer, value) in &line.peers {
            let ratio = show(line.ratio(value), 3);
            text += &format!("{row}\t{unit}\t{vsched}\t{peer}\t{value:.1}\t{ratio}\n");
        }
    }
    text
}

fn print_cells([row, vsched, peer, value, ratio, target]: [&str; 6]) {
    let line = format!("{row:<26}{vsched:>9}  {peer:<14}{value:>9}{ratio:>9}  {target}");
    println!("{}", line.trim_end());
}

fn show(figure: Option<f64>, decimals: usize) -> String {
    figure.map_or(ABSENT.into(), |figure| format!("{figure:.decimals$}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(vsched: Option<f64>) -> Line {
        Line {
            name: "yield".into(),
            target: Some(4.0),
            vsched,
            peers: vec![("tokio", 540.0)],
        }
    }

    #[test]
    fn a_target_is_met_from_its_ratio_up() {
        assert_eq!(line(Some(135.0)).verdict(540.0), "4x (135): met");
        assert_eq!(line(Some(135.1)).verdict(540.0), "4x (135): MISSED");
        assert_eq!(line(None).verdict(540.0), "4x (135): not measured");
    }

    #[test]
    fn the_ratio_is_the_peer_over_vsched() {
        assert_eq!(
            tsv(&[line(Some(108.0)), line(None)], "ns"),
            "row\tunit\tvsched\tpeer\tpeer_value\tratio\n\
             yield\tns\t108.0\ttokio\t540.0\t5.000\n\
             yield\tns\t-\ttokio\t540.0\t-\n"
        );
    }
}
