//! Identity, against real identity providers.
