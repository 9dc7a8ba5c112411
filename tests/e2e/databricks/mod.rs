//! Databricks, against the stand-in for a workspace.

mod load;
mod modes;
mod once;
mod source;
