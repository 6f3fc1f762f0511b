//! Element types that Rust lacks and the predefined operations know.

use bytemuck::{Pod, Zeroable};

/// A complex number, laid out as in C and in `num_complex`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Complex<T> {
    /// The real part.
    pub re: T,
    /// The imaginary part.
    pub im: T,
}

/// A value and where it is from, for [`MaxLoc`](crate::op::MaxLoc) and [`MinLoc`](crate::op::MinLoc).
///
/// It is packed, so copy a field (`{ best.value }`) where a reference to it would be taken.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C, packed)]
pub struct Located<T: Copy> {
    /// What is compared.
    pub value: T,
    /// Of equal values, the lower index wins.
    pub index: i32,
}

/// The bits of an IEEE binary16. `bytemuck::cast_slice` turns a slice of `half::f16` into these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct F16(pub u16);

/// The bits of a bfloat16. `bytemuck::cast_slice` turns a slice of `half::bf16` into these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Bf16(pub u16);

// Not derived, which would build a procedural macro into every user of the crate.
macro_rules! plain_data {
    ($($name:ident $(<$param:ident>)?),*) => {$(
        // SAFETY: the fields are plain data, and the type's representation leaves no padding.
        unsafe impl$(<$param: Pod>)? Zeroable for $name$(<$param>)? {}
        // SAFETY: as above.
        unsafe impl$(<$param: Pod>)? Pod for $name$(<$param>)? {}
    )*};
}

plain_data!(Complex<T>, Located<T>, F16, Bf16);
