//! What is known of the program's objects, by their handles.

pub mod comm;
pub mod datatype;
pub mod envelope;
pub mod held;
pub mod op;
pub mod request;
