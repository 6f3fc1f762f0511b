//! `allround_torch._native`: what PyTorch's process groups need of the engine and the recorder.
//!
//! It links to neither PyTorch nor Python, and knows a tensor only by its address and size. `python/allround_torch` has
//! the rest. Each module uses only those before it:
//!
//! | Module | Holds |
//! |---|---|
//! | [`process`] | this rank's recording |
//! | [`site`] | the line from which a call is made |
//! | [`tensors`], [`collective`] | a call's arguments, as the engine and the recorder take them |
//! | [`meeting`] | whether a group's ranks use the engine |
//! | [`served`], [`transfer`] | a group on the engine, and one call's life on it |
//! | [`request`], [`group`] | the classes that Python sees |

mod collective;
mod group;
mod meeting;
mod process;
mod request;
mod served;
mod site;
mod tensors;
mod transfer;

#[global_allocator]
static HEAP: allround_guest::Heap = allround_guest::Heap;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::collective::{Collective, Reduction};
    #[pymodule_export]
    use crate::group::Group;
    #[pymodule_export]
    use crate::meeting::card;
    #[pymodule_export]
    use crate::request::Request;
}
