//! Finds the audit lines that match a filter.

use std::borrow::Cow;

use chrono::{DateTime, Utc};
use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::files::AuditFiles;
use super::verdict::{Remarks, Topic};
use crate::error::Error;
use crate::policy::ToolName;

/// A line matches if it has all that is set.
pub(crate) struct Filter {
    pub subject: Option<String>,
    pub upstream: Option<String>,
    /// Only the lines of an endpoint with several upstreams name it.
    pub endpoint: Option<String>,
    /// Of the tool, the prompt or the resource, or `TOOL#OPERATION`.
    pub name: Option<String>,
    pub outcome: Option<String>,
    pub since: Option<DateTime<Utc>>,
    /// The first moment that no longer matches.
    pub until: Option<DateTime<Utc>>,
}

/// A line of any event. Its fields stay JSON text until they are asked for.
pub(crate) struct FoundLine<'a> {
    pub json: &'a str,
    fields: IndexMap<&'a str, &'a RawValue, foldhash::fast::RandomState>,
}

/// Calls `found` for each line that matches, and returns the lines that could not be read.
pub(crate) fn search(
    files: &AuditFiles,
    filter: &Filter,
    mut found: impl FnMut(&FoundLine) -> std::io::Result<()>,
) -> Result<Remarks, Error> {
    let mut unreadable = Remarks::default();
    let mut has_audit_line = false;
    files.read(|place, bytes| {
        let Some(line) = FoundLine::parse(bytes) else {
            unreadable.add(files, Topic::Damage, place, "it is not an audit line");
            return Ok(());
        };
        has_audit_line = true;
        if filter.matches(&line) { found(&line).map_err(Error::from) } else { Ok(()) }
    })?;
    match unreadable.first.first() {
        Some(first) if !has_audit_line => Err(first.to_string().into()),
        _ => Ok(unreadable),
    }
}

impl Filter {
    fn matches(&self, line: &FoundLine) -> bool {
        let has = |field, wanted: &Option<String>| wanted.is_none() || line.text(field).as_deref() == wanted.as_deref();
        let has_outcome = |wanted: &String| line.text("outcome").is_some_and(|it| it.eq_ignore_ascii_case(wanted));
        has("subject", &self.subject)
            && has("upstream", &self.upstream)
            && has("endpoint", &self.endpoint)
            && (has("name", &self.name) || self.names_operation_of(line))
            && self.outcome.as_ref().is_none_or(has_outcome)
            && self.includes_time_of(line)
    }

    fn names_operation_of(&self, line: &FoundLine) -> bool {
        self.name.iter().flat_map(|name| ToolName::readings(name)).any(|wanted| {
            line.text("name").as_deref() == Some(wanted.tool) && line.text("operation").as_deref() == wanted.operation
        })
    }

    fn includes_time_of(&self, line: &FoundLine) -> bool {
        if self.since.is_none() && self.until.is_none() {
            return true;
        }
        let Some(time) = line.text("time").and_then(|time| time.parse::<DateTime<Utc>>().ok()) else { return false };
        self.since.is_none_or(|since| since <= time) && self.until.is_none_or(|until| time < until)
    }
}

impl<'a> FoundLine<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let json = str::from_utf8(bytes).ok()?;
        Some(Self { json, fields: serde_json::from_str(json).ok()? }).filter(|line| line.fields.contains_key("time"))
    }

    pub(crate) fn field_names(&self) -> impl Iterator<Item = &'a str> {
        self.fields.keys().copied()
    }

    /// `None` if the field is missing or null.
    pub(crate) fn json_of(&self, field: &str) -> Option<&'a str> {
        Some(self.fields.get(field)?.get()).filter(|json| *json != "null")
    }

    /// The text of a string, and the JSON of any other value.
    pub(crate) fn text(&self, field: &str) -> Option<Cow<'a, str>> {
        let json = self.json_of(field)?;
        match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(text) if !text.contains('\\') => Some(text.into()),
            Some(text) => Some(serde_json::from_str::<String>(json).map_or(text.into(), Cow::Owned)),
            None => Some(json.into()),
        }
    }
}
