//! The figures of a run, as a table or as JSON.

use std::fmt;
use std::time::Duration;

use offshoot_api::types::Accel;
use serde::Serialize;

#[derive(Serialize)]
pub struct Report {
    accel: Option<Accel>,
    figures: Vec<Figure>,
}

#[derive(Serialize)]
struct Figure {
    name: String,
    value: f64,
    unit: &'static str,
}

impl Report {
    pub fn new(accel: Option<Accel>) -> Self {
        Self { accel, figures: Vec::new() }
    }

    pub fn add(&mut self, name: impl Into<String>, value: f64, unit: &'static str) {
        self.figures.push(Figure { name: name.into(), value, unit });
    }

    pub fn time(&mut self, name: impl Into<String>, time: Duration) {
        self.add(name, time.as_secs_f64() * 1e3, "ms");
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.accel == Some(Accel::Emulated) {
            writeln!(f, "Emulated figures: these guests ran in QEMU's emulated host.")?;
        }
        let width = self.figures.iter().map(|figure| figure.name.len()).max().unwrap_or(0);
        self.figures.iter().try_for_each(|Figure { name, value, unit }| {
            let decimals = if *value < 10.0 && !unit.is_empty() { 2 } else { 0 };
            writeln!(f, "{name:width$}  {value:9.decimals$} {unit}")
        })
    }
}
