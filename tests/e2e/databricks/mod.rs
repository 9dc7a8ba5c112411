//! Databricks, against the stand-in for a workspace.

mod connection;
mod load;
mod modes;
mod once;
mod source;
