//! Numbers, ranges, quantities and text.

use std::ops::RangeInclusive;
use std::time::Duration;

use softhca_types::words;

use super::{Parsed, Word};

/// `N`, `N-M` or `N-`, with both ends included.
pub(crate) type Interval = RangeInclusive<u64>;

impl Word<'_> {
    /// Free text, in quotation marks if it has a comma. Inside them `""` is one mark.
    pub(crate) fn text(self) -> Parsed<String> {
        Ok(
            match self
                .text
                .strip_prefix('"')
                .and_then(|text| text.strip_suffix('"'))
            {
                Some(inner) => inner.replace("\"\"", "\""),
                None => self.text.to_owned(),
            },
        )
    }

    pub(crate) fn number(self) -> Parsed<u64> {
        words::size(self.text).map_err(|problem| self.error(problem))
    }

    pub(crate) fn number_in(self, range: RangeInclusive<u64>) -> Parsed<u64> {
        let number = self.number()?;
        match (range.contains(&number), range.into_inner()) {
            (true, _) => Ok(number),
            (false, (low, u64::MAX)) => Err(self.error(format!("expected {low} or more"))),
            (false, (low, high)) => Err(self.error(format!("expected {low} to {high}"))),
        }
    }

    /// A number that counts from 1.
    pub(crate) fn ordinal(self) -> Parsed<u64> {
        self.number_in(1..=u64::MAX)
    }

    pub(crate) fn interval(self, end: fn(Self) -> Parsed<u64>) -> Parsed<Interval> {
        let interval = match self.split_once('-') {
            None => end(self)?..=end(self)?,
            Some((low, high)) if high.text.is_empty() => end(low)?..=u64::MAX,
            Some((low, high)) => end(low)?..=end(high)?,
        };
        match interval.is_empty() {
            true => Err(self.error("the range ends before it starts")),
            false => Ok(interval),
        }
    }

    pub(crate) fn probability(self) -> Parsed<f64> {
        match self.text.strip_suffix('%') {
            Some(percent) => percent.trim().parse::<f64>().map(|percent| percent / 100.0),
            None => self.text.parse(),
        }
        .ok()
        .filter(|p| (0.0..=1.0).contains(p))
        .ok_or_else(|| self.error("expected a probability from 0 to 1, such as 0.05 or 5%"))
    }

    pub(crate) fn duration(self) -> Parsed<Duration> {
        words::duration(self.text).map_err(|problem| self.error(problem))
    }

    pub(crate) fn positive_duration(self) -> Parsed<Duration> {
        match self.duration()? {
            Duration::ZERO => Err(self.error("expected a time above zero")),
            duration => Ok(duration),
        }
    }

    pub(crate) fn bits_per_second(self) -> Parsed<u64> {
        match words::bit_rate(self.text).map_err(|problem| self.error(problem))? {
            0 => Err(self.error("expected a rate above zero")),
            rate => Ok(rate),
        }
    }
}
