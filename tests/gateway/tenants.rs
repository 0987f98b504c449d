//! Write records of callers who act for several tenants, or whose subject has changed.
