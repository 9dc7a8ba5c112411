//! A table's rows in its files: reading them, writing them, and telling where they cannot be.
//! Rows travel as one array for each column, in the types of a [`Shape`].

mod bounds;
mod conform;
mod file_set;
mod partition;
mod reader;
mod shape;
pub mod statistics;
pub mod vectors;
mod writer;

pub use bounds::Bounds;
pub use file_set::{Address, FileSet, RowSet, share};
pub use reader::FileReader;
pub use shape::{Shape, ShapeColumn};
pub use writer::RowWriter;
