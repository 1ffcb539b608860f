//! Times as clients read them: UTC, always with milliseconds.

use std::borrow::Cow;
use std::fmt;
use std::ops::Add;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use jiff::tz::TimeZone;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(from = "jiff::Timestamp")]
pub struct Time(i64);

impl Time {
    pub fn now() -> Self {
        jiff::Timestamp::now().into()
    }

    pub fn millis(self) -> i64 {
        self.0
    }

    /// Zero if the clock has stepped back since `earlier`.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }

    /// On the clock of this machine's time zone.
    pub fn local(self) -> jiff::civil::DateTime {
        // `TimeZone::system` lists every zone on the machine, which only a `TZ` can make necessary.
        static ZONE: LazyLock<TimeZone> = LazyLock::new(|| {
            let file = std::fs::read("/etc/localtime").ok();
            let file = file.filter(|_| std::env::var_os("TZ").is_none());
            file.and_then(|it| TimeZone::tzif("Local", &it).ok()).unwrap_or_else(TimeZone::system)
        });
        ZONE.to_datetime(self.timestamp())
    }

    pub fn timestamp(self) -> jiff::Timestamp {
        jiff::Timestamp::from_millisecond(self.0).unwrap_or(jiff::Timestamp::MAX)
    }
}

impl From<jiff::Timestamp> for Time {
    fn from(time: jiff::Timestamp) -> Self {
        Self(time.as_millisecond())
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        jiff::Timestamp::try_from(time).unwrap_or_default().into()
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    /// Rounds up, so that a deadline is never early.
    fn add(self, span: Duration) -> Time {
        let millis = i64::try_from(span.as_nanos().div_ceil(1_000_000)).unwrap_or(i64::MAX);
        Time(self.0.saturating_add(millis))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", self.timestamp())
    }
}

impl Serialize for Time {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl JsonSchema for Time {
    fn schema_name() -> Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "description": "RFC 3339, in UTC and with milliseconds." })
    }
}
