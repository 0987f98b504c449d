//! Logins with real parts: FastMCP, the official SDK behind oidc-provider, Chromium and the conformance suite.

mod browser;
mod conformance;
mod metadata_document;
mod onboarding;
mod servers;
