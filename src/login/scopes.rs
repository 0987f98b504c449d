//! Lists of OAuth scopes that a server or a provider has sent.

const MAX_SCOPES: usize = 128;
const MAX_SCOPE_BYTES: usize = 256;

/// Adds those of `more` that are well-formed and new, as far as there is room.
pub(super) fn add<'a>(scopes: &mut Vec<String>, more: impl IntoIterator<Item = &'a str>) {
    let is_well_formed =
        |scope: &&str| (1..=MAX_SCOPE_BYTES).contains(&scope.len()) && scope.bytes().all(|it| it.is_ascii_graphic());
    for scope in more.into_iter().filter(is_well_formed) {
        if scopes.len() < MAX_SCOPES && !scopes.iter().any(|known| known == scope) {
            scopes.push(scope.to_owned());
        }
    }
}

pub(super) fn list<'a>(scopes: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut list = Vec::new();
    add(&mut list, scopes);
    list
}
