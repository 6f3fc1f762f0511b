//! Reduction and copy kernels, chosen by CPU feature.
//!
//! A [`Kernel`] applies one of MPI's predefined operations to packed vectors of one [`Element`] type.
//!
//! ```
//! use allround_reduce::{Element, Kernel, Op};
//!
//! let sum = Kernel::new(Op::Sum, Element::U8).unwrap();
//! let (left, right, mut out) = ([200u8, 1], [200u8, 2], [0u8; 2]);
//! // SAFETY: three separate buffers of two elements.
//! unsafe { sum.reduce(out.as_mut_ptr(), &[left.as_ptr(), right.as_ptr()], 2) };
//! assert_eq!(out, [144, 3]);
//! ```
//!
//! # Arithmetic
//!
//! An element of the result depends on that element of each input and on nothing else: not on the count, its
//! position, alignment, the instruction set, or how many inputs one call takes.
//!
//! - Integers wrap, and unsigned ones compare as unsigned.
//! - Floating point rounds after every pair, as the thread's [`FloatMode`] says: by default to nearest, ties to even.
//!   `f16` and `bf16` are computed as `f32`, and then always rounded to nearest.
//! - **A NaN operand makes the result NaN, for `Max` and `Min` too, and every NaN result is the positive quiet NaN
//!   without payload. `Max` prefers +0 and `Min` prefers -0.**
//! - `MaxLoc` and `MinLoc` give the value that `Max` and `Min` give. Equal values (so also +0 and -0, or two NaNs)
//!   take the lower index; a NaN beside a number takes the index of the NaN.
//! - A complex product is `(ac - bd) + (ad + bc)i` with every step rounded, as in Fortran: no fused multiply-add and
//!   no recovery of infinities.
//! - The six padding bytes of an x87 value are ignored in operands and zero in results.
//! - Any nonzero value is true, and a true result is 1. The exception is Fortran logicals whose true operands are -1,
//!   as Intel Fortran writes them: these give -1. Each compiler so gets its own `.TRUE.` back, with no setting.
//! - A single input is copied unchanged.

mod copy;
mod element;
#[cfg(target_arch = "x86_64")]
mod f16c;
mod float_mode;
mod kernel;
mod level;
mod loops;
mod op;
mod real;
mod rules;
mod soft;
mod table;

pub use copy::{copy, copy_streaming};
pub use element::Element;
pub use float_mode::{Adopted, FloatMode};
pub use kernel::Kernel;
pub use level::Level;
pub use op::Op;
