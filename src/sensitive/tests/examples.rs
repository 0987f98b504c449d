//! Where matches start and end, and what only looks like a value.

use fastrand::Rng;

use super::{KINDS, values};
use crate::sensitive::{Detector, Kind};

/// The text with brackets around what is found. Matches that overlap are joined.
fn marked(kinds: &[Kind], text: &str, label: Option<&str>) -> String {
    let matches = Detector::new(kinds).find(text, label);
    let mut marked = String::new();
    let mut was_inside = false;
    for (offset, character) in text.char_indices().chain([(text.len(), '\n')]) {
        let is_inside = matches.iter().any(|it| it.range.contains(&offset));
        if is_inside != was_inside {
            marked.push(if is_inside { '⟦' } else { '⟧' });
        }
        marked.push(character);
        was_inside = is_inside;
    }
    marked.pop();
    marked
}

/// Each example has brackets around exactly what must be found.
#[track_caller]
fn check(kind: Kind, examples: &[&str]) {
    for example in examples {
        assert_eq!(marked(&[kind], &example.replace(['⟦', '⟧'], ""), None), *example);
    }
}

#[test]
fn emails() {
    let examples = [
        "Write to ⟦first.last+tag@mail.example.co.uk⟧.",
        "<⟦a@example.com⟧>,'⟦o'clock@example.com⟧' _⟦b@example.com⟧_ mailto:⟦c@example.com⟧?subject=x",
        "请联系⟦info@example.com⟧获取 ⟦用户@例子.测试⟧。 ⟦büro@bücher.example⟧",
        "logo@2x.png react@19.0.0-rc.next @scope/name@1.2.3 root@localhost git@example.com:team/code.git",
    ];
    check(Kind::Email, &examples);
}

#[test]
fn cards() {
    let examples = [
        "⟦4111 1111 1111 1111⟧ 12/29 123",
        "17 ⟦4111-1111-1111-1111⟧ ⟦3782 822463 10005⟧ ⟦5555555555554444⟧.",
        "⟦4111111111111111⟧.0,⟦4111111111111111⟧",
        "4111111111111112 1111111111111117 41111111111111110000",
        "0.4111111111111111 4111111111111111.25 a4111111111111111 4111111111111111f 4111-1111-1111-1111f",
    ];
    check(Kind::Card, &examples);
}

#[test]
fn a_number_that_passes_for_a_cards_start_does_not_hide_its_end() {
    check(Kind::Card, &["⟦4008 4111 1111 1111⟧", "⟦4008 4111 1111 1111 1111⟧"]);
}

#[test]
fn json_numbers() {
    let detector = Detector::new(&[Kind::Card]);
    assert!(detector.is_card_number("4111111111111111"));
    assert!(detector.is_card_number("4111111111111111.0"));
    for number in ["", "4", "4111111111111112", "-4111111111111111", "0.4111111111111111", "4111111111111111e3"] {
        assert!(!detector.is_card_number(number), "{number}");
    }
    assert!(!Detector::new(&[Kind::Email]).is_card_number("4111111111111111"));
}

#[test]
fn ibans() {
    let examples = [
        "⟦DE89 3704 0044 0532 0130 00⟧ 250 EUR, ⟦gb82west12345698765432⟧, IBAN⟦BE68539007547034⟧ BIC",
        "DE88370400440532013000 DE893704004405320130001 XDE89370400440532013000 DE89 3704",
    ];
    check(Kind::Iban, &examples);
}

#[test]
fn social_security_numbers() {
    let examples = [
        "⟦123-45-6789⟧, ⟦123 45 6789⟧, SSN: ⟦123456789⟧, order 123456789",
        "000-45-6789 666-45-6789 900-45-6789 123-00-6789 123-45-0000",
        "1-123-45-6789 123-45-6789-1 123-45 6789, 10 123 45 6789 10,  123   45  6789",
    ];
    check(Kind::UsSsn, &examples);
}

#[test]
fn phones() {
    let examples = [
        "(⟦+1 415 555 0123⟧), ⟦(415) 555-0123 ext. 12⟧, ⟦+44 (0)20 7946 0958⟧. 3 more",
        "Phone: ⟦4155550123⟧, order 4155550123",
        "phone: none, id: 4155550123",
        "call on 2024-03-11, call 192.168.100.200, call 1234.56789",
        "01.02.2024 10:30 +0100, +48.85661400, +2147483647, 02134-1234, 01 02 03 04 05 06",
        "550e8400-0123-4567-8901-446655440000",
    ];
    check(Kind::Phone, &examples);
}

#[test]
fn a_label_counts_as_the_words_before_the_text() {
    assert_eq!(marked(&KINDS, "123456789", Some("userSSN")), "⟦123456789⟧");
    assert_eq!(marked(&KINDS, "home: 4155550123", Some("phoneNumbers")), "home: ⟦4155550123⟧");
    assert_eq!(marked(&KINDS, "123456789", Some("className")), "123456789");
    assert_eq!(marked(&KINDS, "none, see order 4155550123", Some("phone")), "none, see order 4155550123");
}

#[test]
fn credentials() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..100 {
        check(Kind::Credential, &[&format!("Use ⟦{}⟧. Then go on.", values::credential(&mut rng))]);
    }
    let placeholder = format!("ghp_{}", "x".repeat(36));
    let markers = ["BEGIN", "END"].map(|word| format!("'-----{word} PRIVATE KEY-----'")).join(" + body + ");
    check(Kind::Credential, &[&placeholder, &markers, "sk-button-with-a-very-long-class-name-indeed npm_config_cache"]);
}

#[test]
fn credentials_that_are_cut_off() {
    let [begin, end] = ["BEGIN", "END"].map(|word| format!("-----{word} RSA PRIVATE KEY-----"));
    let line = "Ab3/".repeat(16);
    let jwt = values::jwt(&mut Rng::with_seed(4));
    let examples: [&str; 3] = [
        &format!("key: ⟦{begin}\n{line}\n{line}\nAb3⟧… and 20 more lines"),
        &format!("it ends with …⟦b3\n{line}\nAb==\n{end}⟧\n"),
        &format!("⟦{}⟧...", &jwt[..50]),
    ];
    check(Kind::Credential, &examples);
}

#[test]
fn only_the_chosen_kinds_are_found() {
    let token = values::token(&mut Rng::with_seed(5));
    let text = format!("a@example.com, 4111111111111111, BE68539007547034, 123-45-6789, +14155550123, {token}");
    for kind in KINDS {
        let found = Vec::from_iter(Detector::new(&[kind]).find(&text, None).iter().map(|it| it.kind));
        assert_eq!(found, [kind]);
        assert_eq!(serde_json::from_value::<Kind>(kind.as_str().into()).unwrap(), kind);
    }
}

/// A search that read the rest of the text again at each anchor would take minutes here, not a second.
#[test]
fn text_that_is_all_anchors_is_read_to_its_end() {
    let detector = Detector::new(&KINDS);
    for piece in ["1", "1234 ", "@", "a@1.", "sk-", "AIza-", "eyJ", "LC11 ", "-----BEGIN PRIVATE KEY"] {
        let text = piece.repeat(300_000 / piece.len()) + ", a@example.com";
        let last = detector.find(&text, None).into_iter().max_by_key(|it| it.range.end).unwrap();
        assert_eq!(&text[last.range], "a@example.com");
    }
}
