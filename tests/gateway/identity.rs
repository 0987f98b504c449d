//! Tokens, keys and login metadata, with mock providers.
