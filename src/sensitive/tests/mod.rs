mod examples;
mod false_alarms;
mod misses;
mod values;

use super::Kind;

const KINDS: [Kind; 6] = [Kind::Email, Kind::Card, Kind::Iban, Kind::UsSsn, Kind::Phone, Kind::Credential];
