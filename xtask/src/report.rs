//! Statistics, and tables in Markdown.

use std::{collections::HashMap, time::Duration};

/// The value under which `share` of `samples` lie.
#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "an index"
)]
pub fn percentile(samples: &[Duration], share: f64) -> Duration {
    let mut sorted = samples.to_vec();
    sorted.sort();
    sorted[((sorted.len() as f64 * share).ceil() as usize).clamp(1, sorted.len()) - 1]
}

pub fn median(samples: &[Duration]) -> Duration {
    percentile(samples, 0.5)
}

pub fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

pub fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

/// A number to about three significant digits.
pub fn figure(value: f64) -> String {
    if value == 0.0 {
        return "0".into();
    }
    let decimals = [100.0, 10.0, 0.1]
        .iter()
        .filter(|&&bound| value < bound)
        .count();
    format!("{value:.decimals$}")
}

/// Prints a table whose first row is its header.
pub fn table(title: &str, rows: &[Vec<String>]) {
    let widths: Vec<_> = (0..rows[0].len())
        .map(|column| {
            rows.iter()
                .map(|row| row[column].chars().count())
                .max()
                .unwrap_or(0)
        })
        .collect();
    let line = |row: &[String]| {
        let cells: Vec<_> = row
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| format!("{cell:width$}"))
            .collect();
        println!("| {} |", cells.join(" | "));
    };
    println!("\n{title}\n");
    line(&rows[0]);
    line(
        &widths
            .iter()
            .map(|&width| "-".repeat(width))
            .collect::<Vec<_>>(),
    );
    rows[1..].iter().for_each(|row| line(row));
    println!();
}

/// The least, the median and the most.
pub fn spread(runs: &[f64]) -> [f64; 3] {
    let mut sorted = runs.to_vec();
    sorted.sort_by(f64::total_cmp);
    [0, sorted.len() / 2, sorted.len() - 1].map(|it| sorted[it])
}

/// A table in which each figure is measured once in every run.
#[derive(Default)]
pub struct Runs {
    rows: Vec<String>,
    columns: Vec<String>,
    figures: HashMap<(String, String), Vec<f64>>,
}

impl Runs {
    pub fn add(&mut self, row: &str, column: &str, value: f64) {
        for (names, name) in [(&mut self.rows, row), (&mut self.columns, column)] {
            if !names.iter().any(|known| known == name) {
                names.push(name.into());
            }
        }
        self.figures
            .entry((row.into(), column.into()))
            .or_default()
            .push(value);
    }

    /// Each cell is the median, with the least and the most.
    pub fn print(&self, title: &str) {
        let cell = |row: &String, column: &String| {
            let runs = self.figures.get(&(row.clone(), column.clone()));
            match runs.map(|runs| spread(runs).map(figure)) {
                None => "-".into(),
                Some([least, median, most]) if least == most => median,
                Some([least, median, most]) => format!("{median} ({least}–{most})"),
            }
        };
        let header = [String::new()]
            .into_iter()
            .chain(self.columns.clone())
            .collect();
        let line = |row: &String| {
            [row.clone()]
                .into_iter()
                .chain(self.columns.iter().map(|column| cell(row, column)))
                .collect()
        };
        table(
            title,
            &[header]
                .into_iter()
                .chain(self.rows.iter().map(line))
                .collect::<Vec<_>>(),
        );
    }
}
