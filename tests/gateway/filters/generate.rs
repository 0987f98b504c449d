//! Generates data with planted values, a strict schema that it fits, and the ways in which servers print it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fastrand::Rng;

use crate::support::*;

/// Hides every value that a [`Generator`] plants.
pub(super) const FILTER: &str = r#"
filters:
  - id: everything
    tools: ["*"]
    prompts: ["*"]
    resources: ["*"]
    remove: [internalNotes, "$.history[0]"]
    mask:
      fields: [taxId, "$.account.number"]
      kinds: [email, card, iban, us_ssn, phone, credential]
      patterns: ['EMP-\d{6}']
"#;

pub(super) struct Generator {
    random: Rng,
    /// The values that no client may get.
    pub planted: Vec<String>,
    /// The values that a client must get.
    pub harmless: Vec<String>,
    definitions: serde_json::Map<String, Value>,
}

pub(super) struct Data {
    pub value: Value,
    pub schema: Value,
}

impl Generator {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            random: Rng::with_seed(seed),
            planted: Vec::new(),
            harmless: Vec::new(),
            definitions: Default::default(),
        }
    }

    /// An object with fields that are hidden by name and by path, and with kinds and patterns anywhere.
    pub(super) fn data(&mut self) -> Data {
        let mut members = self.members(3);
        let number = self.field_value(1);
        members.push(("account".to_owned(), object(vec![("number".to_owned(), number)])));
        let (first, second) = (self.field_value(1), self.harmless());
        let tuple = json!({ "type": "array", "minItems": 2, "items": { "anyOf": [first.schema, second.schema] } });
        members.push(("history".to_owned(), Data { value: json!([first.value, second.value]), schema: tuple }));
        let mut data = object(members);
        data.schema["$defs"] = std::mem::take(&mut self.definitions).into();
        data
    }

    /// A sentence with a value of some kind, or a pattern's match.
    pub(super) fn sentence(&mut self) -> String {
        let value = self.recognizable();
        let forms = [
            ("", ""),
            ("Reach them at ", "."),
            ("é\n", "\t"),
            ("(", ")"),
            ("\"", "\""),
            ("a\\ ", " 100%"),
            ("值", "。"),
        ];
        let (before, after) = self.pick(&forms);
        format!("{before}{value}{after}")
    }

    /// `data` as some server would print it. It is JSON, at least in part.
    pub(super) fn json_text(&mut self, data: &Value) -> String {
        match self.random.u8(..7) {
            0 => data.to_string(),
            1 => format!("{data:#}").replace('\n', "\r\n"),
            2 => format!("{data}\n{data}\n"),
            3 => format!("Found 1 record [1]:\n```json\n{data:#}\n```\n{}", self.sentence()),
            4 => json!({ "body": data.to_string() }).to_string(),
            5 => Value::from(data.to_string()).to_string(),
            _ => data.to_string().replace('@', r"\u0040").replace("taxId", r"ta\u0078Id").replace('-', r"\u002d"),
        }
    }

    /// `data` in a form that is not JSON, which can be filtered only beside a copy that is.
    pub(super) fn plain_text(&mut self, data: &Value) -> String {
        let json = data.to_string();
        match self.random.u8(..4) {
            0 => json.replace("\\\"", "\u{1}").replace('"', "'").replace('\u{1}', "\""),
            1 => json[..json.len() - 1].to_owned(),
            2 => json.replace('"', "&quot;").replace('@', "&#64;").replace("\\&quot;", "&quot;"),
            _ => Vec::from_iter(self.planted.iter().map(|value| format!("| taxId | {value} |"))).join("\n"),
        }
    }

    /// A content block that holds `text`.
    pub(super) fn block(&mut self, text: String) -> Value {
        match self.random.u8(..5) {
            0 | 1 => json!({ "type": "text", "text": text }),
            2 => json!({ "type": "resource", "resource": self.contents(text) }),
            3 => json!({ "type": "text", "text": "", "_meta": { "example.com/copy": text } }),
            _ => json!({ "type": "resource_link", "uri": self.uri(), "name": self.sentence(), "description": text }),
        }
    }

    pub(super) fn contents(&mut self, text: String) -> Value {
        if self.random.bool() {
            json!({ "uri": self.uri(), "text": text })
        } else {
            json!({ "uri": self.uri(), "blob": BASE64_STANDARD.encode(text) })
        }
    }

    pub(super) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    fn uri(&mut self) -> String {
        let address = self.email();
        format!("https://crm.example.com/find?q={}", address.replace('@', "%40"))
    }

    fn any(&mut self, depth: u8) -> Data {
        let data = match self.random.u8(..if depth == 0 { 4 } else { 8 }) {
            0 => self.harmless(),
            1 | 2 => {
                let text = self.sentence();
                self.string(text)
            }
            3 => {
                let digits = self.card_digits();
                self.planted.push(digits.clone());
                Data { value: digits.parse().unwrap(), schema: json!({ "type": "integer", "minimum": 0 }) }
            }
            4 | 5 => object(self.members(depth - 1)),
            6 => {
                let items = Vec::from_iter((0..2).map(|_| self.any(depth - 1)));
                let schemas = Vec::from_iter(items.iter().map(|item| &item.schema));
                let schema = json!({ "type": "array", "uniqueItems": true, "items": { "anyOf": schemas } });
                Data { schema, value: items.into_iter().map(|item| item.value).collect() }
            }
            _ => {
                let value = json!({ self.email(): 1, self.email(): 2 });
                let by_address = json!({ "^[^@]+@example": { "type": "integer" } });
                let schema =
                    json!({ "type": "object", "patternProperties": by_address, "additionalProperties": false });
                Data { value, schema }
            }
        };
        self.perhaps_indirect(data)
    }

    fn members(&mut self, depth: u8) -> Vec<(String, Data)> {
        let mut members = Vec::from_iter((0..self.random.u8(1..4)).map(|index| (format!("m{index}"), self.any(depth))));
        for spellings in [["taxId", "TAXID"], ["internalNotes", "InternalNotes"]] {
            if depth == 3 || self.random.bool() {
                members.push((self.pick(&spellings).to_owned(), self.field_value(2)));
            }
        }
        self.random.shuffle(&mut members);
        members
    }

    /// A value that only its field gives away.
    fn field_value(&mut self, depth: u8) -> Data {
        let data = match self.random.u8(..if depth == 0 { 2 } else { 3 }) {
            0 => {
                let text = format!("{} Zoë {}", self.letters(6), self.letters(4));
                self.planted.push(text.clone());
                self.string(text)
            }
            1 => {
                let number = self.random.u64(10_000_000..100_000_000);
                self.planted.push(number.to_string());
                Data { value: number.into(), schema: json!({ "type": "integer" }) }
            }
            _ => object(vec![("inner".to_owned(), self.field_value(depth - 1))]),
        };
        self.perhaps_indirect(data)
    }

    fn harmless(&mut self) -> Data {
        let text = format!("kept{}", self.letters(8));
        self.harmless.push(text.clone());
        self.string(text)
    }

    fn string(&mut self, text: String) -> Data {
        let length = text.chars().count();
        let schemas = [
            json!({ "type": "string", "minLength": length, "maxLength": length }),
            json!({ "type": "string", "pattern": "^[^\\[]*$" }),
            json!({ "type": "string", "not": { "pattern": "MASKED" } }),
            json!({ "enum": [text, "other"] }),
            json!({ "const": text }),
        ];
        Data { value: text.into(), schema: self.pick(&schemas) }
    }

    fn perhaps_indirect(&mut self, Data { value, schema }: Data) -> Data {
        let schema = match self.random.u8(..6) {
            0 => {
                let name = format!("d{}", self.definitions.len());
                self.definitions.insert(name.clone(), schema);
                json!({ "$ref": format!("#/$defs/{name}") })
            }
            1 => json!({ "oneOf": [schema, { "const": "never" }] }),
            _ => schema,
        };
        Data { value, schema }
    }

    fn recognizable(&mut self) -> String {
        let value = match self.random.u8(..7) {
            0 => return self.email(),
            1 => {
                let digits = self.card_digits();
                Vec::from_iter((0..16).step_by(4).map(|at| &digits[at..at + 4])).join(self.pick(&["", " ", "-"]))
            }
            2 => self.pick(&["DE89 3704 0044 0532 0130 00", "GB82WEST12345698765432"]).to_owned(),
            3 => format!("{}-{}-{}", self.random.u32(100..600), self.random.u32(10..99), self.random.u32(1000..9999)),
            4 => format!("+1 415 555 01{:02}", self.random.u8(..100)),
            5 => format!("{}_{}9Z", "ghp", self.letters(34)),
            _ => format!("EMP-{}", self.random.u32(100_000..1_000_000)),
        };
        self.planted.push(value.clone());
        value
    }

    fn email(&mut self) -> String {
        let user = self.letters(9);
        self.planted.push(format!("{user}@example.com"));
        format!("{user}@example.com")
    }

    fn card_digits(&mut self) -> String {
        let body = format!("4{}", self.random.u64(10_u64.pow(13)..10_u64.pow(14)));
        let weighted =
            body.bytes().rev().enumerate().map(|(index, digit)| u32::from(digit - b'0') * (2 - index as u32 % 2));
        let sum: u32 = weighted.map(|product| product / 10 + product % 10).sum();
        format!("{body}{}", (10 - sum % 10) % 10)
    }

    fn letters(&mut self, count: usize) -> String {
        (0..count).map(|_| self.random.lowercase()).collect()
    }
}

/// Every member is required, and no other is allowed.
fn object(members: Vec<(String, Data)>) -> Data {
    let mut value = json!({});
    let required = Vec::from_iter(members.iter().map(|(name, _)| name));
    let mut schema = json!({
        "type": "object", "required": required, "minProperties": required.len(), "additionalProperties": false,
    });
    for (name, member) in members {
        value[&name] = member.value;
        schema["properties"][&name] = member.schema;
    }
    Data { value, schema }
}

/// `received` as it is, and after each way of decoding it that the generator's encodings call for.
pub(super) fn readings(received: &str) -> String {
    fn add_strings(value: &Value, readings: &mut String) {
        match value {
            Value::String(text) => {
                let decoded = BASE64_STANDARD.decode(text).ok().and_then(|bytes| String::from_utf8(bytes).ok());
                *readings += &self::readings(decoded.as_deref().unwrap_or(text));
            }
            Value::Array(items) => items.iter().for_each(|item| add_strings(item, readings)),
            Value::Object(members) => members.values().for_each(|member| add_strings(member, readings)),
            _ => {}
        }
    }
    let escapes = [(r"\u0040", "@"), (r"\u002d", "-"), ("&#64;", "@"), ("%40", "@")];
    let mut readings = escapes.iter().fold(received.to_owned(), |text, (escape, plain)| text.replace(escape, plain));
    for part in [received].into_iter().chain(received.lines().filter_map(|line| line.strip_prefix("data: "))) {
        add_strings(&serde_json::from_str(part).unwrap_or_default(), &mut readings);
    }
    readings + "\n"
}
