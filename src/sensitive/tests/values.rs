//! Random values of each kind, spelled as people and programs write them.
//!
//! Nothing here is taken from the detector. Credentials are put together at run time, so that the repository holds
//! nothing that a secret scanner would report.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use fastrand::Rng;

pub(super) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Replaces `#` by a digit, `%` by one from 2 to 9, and `^` by a capital.
pub(super) fn fill(rng: &mut Rng, template: &str) -> String {
    let replace = |character| match character {
        '#' => rng.digit(10),
        '%' => rng.char('2'..='9'),
        '^' => rng.uppercase(),
        other => other,
    };
    template.chars().map(replace).collect()
}

fn grouped(value: &str, lengths: &[usize], separator: &str) -> String {
    let mut characters = value.chars();
    let groups = lengths.iter().map(|length| String::from_iter(characters.by_ref().take(*length)));
    Vec::from_iter(groups.filter(|group| !group.is_empty())).join(separator)
}

/// What a word processor or a web page sometimes makes of spaces and hyphens.
fn typeset(rng: &mut Rng, value: &str) -> String {
    match rng.usize(..12) {
        0 => value.replace(' ', "\u{a0}").replace('-', "\u{2011}"),
        1 => value.replace(' ', "\u{202f}").replace('-', "–"),
        _ => value.to_owned(),
    }
}

pub(super) fn email(rng: &mut Rng) -> String {
    let names = "info sales.team first.last f.last## first_last first-last## billing+tag# o'clock ^^#### x ######### \
        büro équipe.ventes почта 用户 no-reply First.Last ########+bot";
    let domains = "example.com example.org mail.example.co.uk my-shop.example EXAMPLE.COM ###.example bücher.example \
        пример.испытание 例子.测试 xn--bcher-kva.example eu-west-#.mail.example.net example.technology";
    let [name, domain] = [names, domains].map(|list| pick(rng, &Vec::from_iter(list.split(' '))));
    fill(rng, &format!("{name}@{domain}"))
}

pub(super) fn card(rng: &mut Rng) -> String {
    #[rustfmt::skip]
    let (prefix, length) = pick(rng, &[
        ("4", 16), ("4", 16), ("4", 16), ("4", 13), ("4", 19), ("51", 16), ("53", 16), ("55", 16), ("2221", 16),
        ("25", 16), ("34", 15), ("37", 15), ("6011", 16), ("65", 16), ("36", 14), ("300", 14), ("3528", 16),
        ("62", 16), ("62", 19), ("6759", 16), ("2200", 16), ("60", 16),
    ]);
    let mut digits = fill(rng, &format!("{prefix:#<0$}", length - 1));
    let doubled = [0, 2, 4, 6, 8, 1, 3, 5, 7, 9];
    let values = digits.bytes().rev().map(|digit| usize::from(digit - b'0'));
    let sum: usize = values.enumerate().map(|(index, it)| if index % 2 == 0 { doubled[it] } else { it }).sum();
    digits += &(sum * 9 % 10).to_string();
    let lengths: &[usize] = if matches!(length, 14 | 15) && rng.u8(..4) > 0 { &[4, 6, 5] } else { &[4; 5] };
    let separator = pick(rng, &["", "", "", " ", " ", " ", "-", "-", ".", "  ", " - "]);
    typeset(rng, &grouped(&digits, lengths, separator))
}

pub(super) fn iban(rng: &mut Rng) -> String {
    let formats = "DE################## GB^^^^############## FR####################### FR################^###### \
        ES#################### IT^###################### NL^^^^########## BE############ CH################# \
        AT################ PL######################## SE#################### NO########### IE^^^^############## \
        PT##################### DK############## FI############## LU################ RO^^^^#^############## \
        MT^^^^############^^^^^^^###^ TR###################### AE################### SA#################### \
        BR#######################^# UA######################### GR#######################";
    let (country, account) = pick(rng, &Vec::from_iter(formats.split(' '))).split_at(2);
    let account = fill(rng, account);
    let numeric =
        String::from_iter(format!("{account}{country}00").chars().map(|it| it.to_digit(36).unwrap().to_string()));
    let remainder = numeric.bytes().fold(0, |remainder, digit| (remainder * 10 + u32::from(digit - b'0')) % 97);
    let iban = format!("{country}{:02}{account}", 98 - remainder);
    let iban = match rng.usize(..10) {
        0..4 => iban,
        4..8 => grouped(&iban, &[4; 9], " "),
        8 => grouped(&iban, &[4; 9], "-"),
        _ => grouped(&iban, &[2, 2, 8, 22], " "),
    };
    let iban = if rng.u8(..8) == 0 { iban.to_lowercase() } else { iban };
    typeset(rng, &iban)
}

pub(super) fn us_ssn(rng: &mut Rng, is_labelled: bool) -> String {
    let area = if rng.bool() { rng.u32(1..666) } else { rng.u32(667..900) };
    let separator = pick(rng, if is_labelled { &["-", "-", " ", "", ""] } else { &["-", "-", "-", " ", "."] });
    let ssn = format!("{area:03}{separator}{:02}{separator}{:04}", rng.u32(1..100), rng.u32(1..10_000));
    typeset(rng, &ssn)
}

pub(super) fn phone(rng: &mut Rng, is_labelled: bool) -> String {
    #[rustfmt::skip]
    const ANYWHERE: &[&str] = &[
        "(%##) %##-####", "(%##)%##-####", "%##-%##-####", "%##.%##.####", "%## %## ####", "1-800-%##-####",
        "1 (%##) %##-####", "+1 %## %## ####", "+1 (%##) %##-####", "+1-%##-%##-####", "+1%##%######",
        "%##-%##-#### x###", "(%##) %##-#### ext. ##", "+44 20 #### ####", "+44 (0)20 #### ####", "+447#########",
        "020 #### ####", "07### ######", "0161 ### ####", "(020) #### ####", "0044 20 #### ####", "+49 30 ########",
        "+49 (0) 89 / ### ## ##", "030/########", "0171 #######", "089 #####-###", "+33 6 ## ## ## ##",
        "06 ## ## ## ##", "01.##.##.##.##", "+34 6## ### ###", "+39 3## ### ####", "06-########", "044 ### ## ##",
        "08-### ### ##", "+45 ## ## ## ##", "+353 1 ### ####", "+91 9#### #####", "+91-9#########", "+86 13# #### ####",
        "13#-####-####", "03-####-####", "090-####-####", "+81 3-####-####", "(02) #### ####", "04## ### ###",
        "+55 (11) 9####-####", "(11) 9####-####", "+7 9## ###-##-##", "8 (9##) ###-##-##", "(+65) 6### ####",
        "+971 50 ### ####", "+234 80# ### ####", "+52 55 #### ####",
    ];
    // Without a word, a reader could not tell these from other numbers.
    const AFTER_A_WORD: &[&str] =
        &["%##%######", "07#########", "%##-####", "6## ### ###", "9#### #####", "## ## ## ##", "4915#########"];
    let templates = if is_labelled && rng.u8(..3) == 0 { AFTER_A_WORD } else { ANYWHERE };
    let template = pick(rng, templates);
    let phone = fill(rng, template);
    typeset(rng, &phone)
}

pub(super) fn credential(rng: &mut Rng) -> String {
    match rng.usize(..5) {
        0 => private_key(rng),
        1 => jwt(rng),
        _ => token(rng),
    }
}

fn bytes(rng: &mut Rng, count: usize) -> Vec<u8> {
    Vec::from_iter((0..count).map(|_| rng.u8(..)))
}

pub(super) fn private_key(rng: &mut Rng) -> String {
    let (before, after, headers, width) = pick(
        rng,
        &[
            ("", "", "", 64),
            ("RSA ", "", "", 64),
            ("EC ", "", "", 64),
            ("ENCRYPTED ", "", "", 64),
            ("RSA ", "", "Proc-Type: 4,ENCRYPTED\nDEK-Info: DES-EDE3-CBC,0011223344556677\n\n", 64),
            ("OPENSSH ", "", "", 70),
            ("PGP ", " BLOCK", "Version: GnuPG v2\n\n", 64),
        ],
    );
    let size = pick(rng, &[48, 121, 400, 1217]);
    let data = grouped(&STANDARD.encode(bytes(rng, size)), &[width; 30], "\n");
    let title = format!("{before}PRIVATE KEY{after}");
    let key = format!("-----BEGIN {title}-----\n{headers}{data}\n-----END {title}-----");
    key.replace('\n', pick(rng, &["\n", "\n", "\r\n", "\n    ", " ", "\n> ", "\n+"]))
}

pub(super) fn jwt(rng: &mut Rng) -> String {
    let (algorithm, size) = pick(rng, &[("HS256", 32), ("ES256", 64), ("RS256", 256)]);
    let header = format!(r#"{{"alg":"{algorithm}","typ":"JWT"}}"#);
    let claims = fill(rng, r##"{"sub":"user-######","exp":17########}"##);
    [header.into_bytes(), claims.into_bytes(), bytes(rng, size)].map(|part| URL_SAFE_NO_PAD.encode(part)).join(".")
}

pub(super) fn token(rng: &mut Rng) -> String {
    let letters: fn(&mut Rng) -> char = Rng::alphanumeric;
    let hex: fn(&mut Rng) -> char = |rng| rng.digit(16);
    let base32: fn(&mut Rng) -> char = |rng| if rng.u8(..32) < 6 { rng.char('2'..='7') } else { rng.uppercase() };
    let base64: fn(&mut Rng) -> char =
        |rng| if rng.u8(..32) == 0 { pick(rng, &['-', '_']) } else { rng.alphanumeric() };
    #[rustfmt::skip]
    let (prefix, alphabet, length) = pick(rng, &[
        ("AKIA", base32, 16), ("ASIA", base32, 16), ("ghp_", letters, 36), ("ghs_", letters, 36),
        ("github_pat_##^^^^^^^^^^^^^^^^^^^^_", letters, 59), ("glpat-", base64, 20),
        ("xoxb-############-#############-", letters, 24), ("sk_live_", letters, 24), ("sk_test_", letters, 99),
        ("whsec_", letters, 32), ("sk-", letters, 48), ("sk-proj-", base64, 156), ("sk-ant-api03-", base64, 95),
        ("AIzaSy", base64, 33), ("ya29.", base64, 180), ("npm_", letters, 36), ("pypi-AgE", base64, 170),
        ("hf_", letters, 34), ("SG.^^^^^^^^^^^^^^^^^^^^^^.", base64, 43), ("shpat_", hex, 32), ("dop_v1_", hex, 64),
        ("hvs.", base64, 90), ("dckr_pat_", base64, 27),
    ]);
    fill(rng, prefix) + &String::from_iter((0..length).map(|_| alphabet(rng)))
}
