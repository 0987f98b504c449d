//! The tokens that the gateway gets for an upstream.
