//! Reloads and start-up refuse what `check` refuses.
