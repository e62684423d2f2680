//! Parsers for the values of options. An error says what was expected.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

/// An option that is on or off. Under the name `bool`, clap would make it a flag with no value.
pub type Switch = bool;

/// Wide enough for any system of units, and narrow enough that the high powers of distance in a
/// multipole expansion stay within f64.
const LENGTHS: RangeInclusive<f64> = 1e-20..=1e30;

pub fn switch(text: &str) -> Result<Switch, String> {
    match text.to_ascii_lowercase().as_str() {
        "on" | "true" | "yes" | "1" | "" => Ok(true),
        "off" | "false" | "no" | "0" => Ok(false),
        _ => Err("expected on or off".into()),
    }
}

pub fn length(text: &str) -> Result<f64, String> {
    number(LENGTHS)(text)
}

pub fn coordinate(text: &str) -> Result<f64, String> {
    number(-*LENGTHS.end()..=*LENGTHS.end())(text)
}

pub fn number(range: RangeInclusive<f64>) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let (least, most) = (range.start(), range.end());
        within(&range, text).ok_or_else(|| format!("expected a number from {least:?} to {most:?}"))
    }
}

pub fn integer<T>(range: RangeInclusive<T>) -> impl Fn(&str) -> Result<T, String> + Clone
where
    T: FromStr + PartialOrd + Display + Clone,
{
    move |text| {
        let (least, most) = (range.start(), range.end());
        within(&range, text).ok_or_else(|| format!("expected an integer from {least} to {most}"))
    }
}

fn within<T: FromStr + PartialOrd>(range: &RangeInclusive<T>, text: &str) -> Option<T> {
    text.parse().ok().filter(|value| range.contains(value))
}
