//! A price that holds only from a date on, or in certain hours.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

use super::record::Cost;

/// Every condition that is given must hold, in UTC. Of several periods that hold, the last wins.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Period {
    #[serde(flatten)]
    pub cost: Cost,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    from: Option<Date>,
    /// Monday is 1.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    weekdays: Vec<i8>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    hours: Vec<i8>,
}

impl Period {
    pub fn holds_at(&self, moment: Timestamp) -> bool {
        let time = Offset::UTC.to_datetime(moment);
        let allows = |listed: &[i8], value| listed.is_empty() || listed.contains(&value);
        self.from.is_none_or(|from| from <= time.date())
            && allows(&self.weekdays, time.weekday().to_monday_one_offset())
            && allows(&self.hours, time.hour())
    }

    fn recurs(&self) -> bool {
        !self.weekdays.is_empty() || !self.hours.is_empty()
    }
}

impl Cost {
    /// Makes the latest dated price change up to `moment` the base rates, so that listings show the
    /// current price.
    pub fn current_at(mut self, moment: Timestamp) -> Self {
        let has_come = |period: &mut Period| !period.recurs() && period.holds_at(moment);
        match self.periods.extract_if(.., has_come).last() {
            Some(Period { cost, .. }) => {
                Self { periods: self.periods, regional_factor: self.regional_factor, ..cost }
            }
            None => self,
        }
    }

    /// Adds what models.dev lacks from the bundled cost. The bundled periods are kept unless
    /// models.dev has a price that matches none of them.
    pub fn completed_by(self, bundled: &Self) -> Self {
        let same = |other: &Self| (other.input, other.output) == (self.input, self.output);
        match bundled.periods.iter().any(|period| same(bundled) || same(&period.cost)) {
            true => bundled.clone(),
            false => Self { regional_factor: bundled.regional_factor, ..self },
        }
    }
}
