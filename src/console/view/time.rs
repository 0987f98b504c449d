//! A point in time, as the API and the pages show it.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Serialize, Serializer};

use crate::clock::{now_ms, rfc3339};

/// Unix milliseconds. In JSON it is RFC 3339.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::console) struct Timestamp(pub u64);

impl Timestamp {
    /// The date and the time of day, as HTML. The script changes them from UTC to the reader's time zone.
    pub(in crate::console) fn exact(self) -> String {
        format!(r#"<time datetime="{}" data-exact>{}</time>"#, rfc3339(self.0), self.in_utc())
    }

    /// Such as "5 minutes ago" or "in 2 hours", as HTML.
    pub(in crate::console) fn relative(self) -> String {
        let text = distance(self.0, now_ms());
        format!(r#"<time datetime="{}" title="{}">{text}</time>"#, rfc3339(self.0), self.in_utc())
    }

    pub(in crate::console) fn in_utc(self) -> String {
        let text = rfc3339(self.0);
        format!("{} {} UTC", &text[..10], &text[11..19])
    }
}

fn distance(then_ms: u64, now_ms: u64) -> String {
    let minutes = (then_ms.abs_diff(now_ms) + 30_000) / 60_000;
    let amount = match minutes {
        0 if then_ms <= now_ms + 2000 => return "just now".to_owned(),
        0 => "under a minute".to_owned(),
        1 => "1 minute".to_owned(),
        2..120 => format!("{minutes} minutes"),
        120..2880 => format!("{} hours", (minutes + 30) / 60),
        _ => format!("{} days", (minutes + 720) / 1440),
    };
    if then_ms > now_ms { format!("in {amount}") } else { format!("{amount} ago") }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&rfc3339(self.0))
    }
}

impl JsonSchema for Timestamp {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Timestamp".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "format": "date-time" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distance_is_rounded_to_its_unit() {
        let now = 1_000_000_000;
        for (seconds, text) in [
            (-10, "just now"),
            (10, "in under a minute"),
            (-70, "1 minute ago"),
            (86_390, "in 24 hours"),
            (-260_000, "3 days ago"),
        ] {
            assert_eq!(distance(u64::saturating_add_signed(now, seconds * 1000), now), text);
        }
    }
}
