//! How many generated values each kind finds. A value counts only if one match covers all of it.

use fastrand::Rng;

use super::KINDS;
use super::values::{self, fill, pick};
use crate::sensitive::{Detector, Kind};

const SAMPLES: usize = 10_000;

/// Where any value can stand, at the `{}`. A `#` is a digit.
#[rustfmt::skip]
const SURROUNDINGS: &[&str] = &[
    "{}", "{}\n", "Please use {} from now on.", "It was {}.", "Is it {}? Thanks", "the old one ({}) expired",
    "\"{}\"", "'{}'", "“{}”", "**{}**", "_{}_", "`{}`", "- {}\n- other", "1. {}", "[{}](https://example.com)",
    "| ## | {} | 2024-03-1# |", "|#|{}|##.##|", "###,{},##.##\r\n", "###;{};open", "##\t{}\t####", "<td>{}</td>",
    "(##, '{}', None)", "value={}&page=#", "VALUE={}\n", "note:{}", "2024-03-11 10:2#:3# {} accepted",
    "  ##   {}   active", "row ## {} was changed", "{} 2024-03-1#", "请使用{}谢谢", "番号は{}です。", "«\u{a0}{}\u{a0}»",
    "geändert—{}—heute", "✅{}✅",
];

const AROUND_CARDS: &[&str] =
    &["{} 12/2#", "{} 12/2# ###", "{} ###", "{} 0# 202#", "{}|0#|202#|###", "#### {}", "No.{}", "Visa-{} exp 01/30"];

/// Text around a value and a JSON key, one of which says what the value is.
type Labelled = (&'static str, Option<&'static str>);

#[rustfmt::skip]
const LABELLED_SSNS: &[Labelled] = &[
    ("SSN: {}", None), ("ssn={}", None), ("My social security number is {}.", None), ("| SSN | {} |", None),
    ("**Social Security No.:** {}", None), ("{'id': ##, 'ssn': '{}'}", None), ("SSN of the applicant:\n{}", None),
    ("<ssn>{}</ssn>", None), ("{}", Some("ssn")), ("{}", Some("employeeSSN")), ("{}", Some("social_security_number")),
];

#[rustfmt::skip]
const LABELLED_PHONES: &[Labelled] = &[
    ("Phone: {}", None), ("Tel. {}", None), ("call me at {} after 5", None), ("My cell is {}.", None),
    ("<a href=\"tel:{}\">", None), ("| Mobile | {} |", None), ("Téléphone\u{a0}: {}", None), ("电话：{}", None),
    ("{'id': ##, 'home_phone': '{}'}", None), ("{}", Some("phoneNumber")), ("{}", Some("FAX")), ("{}", Some("phone2")),
];

fn value(rng: &mut Rng, kind: Kind, is_labelled: bool) -> String {
    match kind {
        Kind::Email => values::email(rng),
        Kind::Card => values::card(rng),
        Kind::Iban => values::iban(rng),
        Kind::UsSsn => values::us_ssn(rng, is_labelled),
        Kind::Phone => values::phone(rng, is_labelled),
        Kind::Credential => values::credential(rng),
    }
}

/// A text with a value in it that the detector does not find, if this sample is one.
fn miss(rng: &mut Rng, kind: Kind) -> Option<String> {
    let (surrounding, label, is_labelled) = match (kind, rng.u8(..3)) {
        (Kind::UsSsn | Kind::Phone, 0) => {
            let (surrounding, label) = pick(rng, if kind == Kind::Phone { LABELLED_PHONES } else { LABELLED_SSNS });
            (surrounding, label, true)
        }
        (Kind::Card, 0) => (pick(rng, AROUND_CARDS), None, false),
        _ => (pick(rng, SURROUNDINGS), None, false),
    };
    let surrounding = fill(rng, surrounding);
    let (before, after) = surrounding.split_once("{}").unwrap();
    let mut before = before.to_owned();
    // Sometimes the value is the second of a list.
    if rng.u8(..10) == 0 {
        before += &value(rng, kind, is_labelled);
        before += pick(rng, &[", ", " ", "\n", " / "]);
    }
    let text = format!("{before}{}{after}", value(rng, kind, is_labelled));
    let matches = Detector::new(&[kind]).find(&text, label);
    let is_found = matches.iter().any(|it| it.range.start <= before.len() && it.range.end >= text.len() - after.len());
    (!is_found).then_some(text)
}

#[test]
fn each_kind_finds_at_least_98_percent_of_generated_values() {
    for kind in KINDS {
        let mut rng = Rng::with_seed(1);
        let misses = Vec::from_iter((0..SAMPLES).filter_map(|_| miss(&mut rng, kind)));
        let examples = &misses[..misses.len().min(10)];
        println!("{}: found {} of {SAMPLES}; some misses: {examples:#?}", kind.as_str(), SAMPLES - misses.len());
        assert!(misses.len() * 50 <= SAMPLES, "{kind:?} misses {} of {SAMPLES}", misses.len());
    }
}

#[test]
fn ranges_are_on_character_boundaries_in_scraps_of_values() {
    let detector = Detector::new(&KINDS);
    let mut rng = Rng::with_seed(2);
    let mut count = 0;
    for _ in 0..3_000 {
        let mut text = String::new();
        for _ in 0..8 {
            let kind = pick(&mut rng, &KINDS);
            let value = value(&mut rng, kind, true);
            let (head, tail) = value.split_at(value.floor_char_boundary(rng.usize(..=value.len())));
            text += pick(&mut rng, &[head, tail, &value]);
            text += pick(&mut rng, &["", "", " ", ".", "-", "(", "＋", "é", "電", "\u{a0}", "😀", " tel "]);
        }
        for found in detector.find(&text, Some("téléphone")) {
            assert!(text.get(found.range.clone()).is_some_and(|it| !it.is_empty()), "{found:?} in {text:?}");
            count += 1;
        }
    }
    assert!(count > 3_000, "{count}");
}
