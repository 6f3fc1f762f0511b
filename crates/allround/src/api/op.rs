//! Reductions: the predefined ones, and closures.
//!
//! An op that is not defined on the element type does not compile:
//!
//! ```compile_fail,E0277
//! # let world = allround::Communicator::world().unwrap();
//! world.allreduce(&[1.0f32], &mut [0.0], allround::op::BitAnd).run();
//! ```
//!
//! Integers wrap. A NaN operand gives NaN, also for [`Max`] and [`Min`], which order -0 below +0.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex};

use allround_reduce::{Element, Kernel, Op};
use bytemuck::Pod;

use super::member::Member;
use super::number::{Bf16, Complex, F16, Located};
use crate::engine::{NoMemory, UserOp};

/// An operation that can combine elements of type `T`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a reduction of `{T}`",
    note = "`op::commutative` and `op::ordered` make one from a closure"
)]
pub trait Reduction<T>: Sealed<T> {}

impl<T, R: Sealed<T>> Reduction<T> for R {}

mod sealed {
    use super::*;

    pub trait Sealed<T> {
        fn combiner(self) -> Combiner;
    }

    pub enum Combiner {
        None,
        Kernel(Kernel),
        Closure(Arc<dyn UserOp>),
    }
}
pub(super) use sealed::Combiner;
use sealed::Sealed;

macro_rules! predefined {
    ($types:tt $($(#[$doc:meta])* $name:ident = $op:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        defined!($types $name = $op);
    )*};
}

macro_rules! defined {
    ([$($type:ty: $element:ident),*] $name:ident = $op:ident) => {$(
        impl Sealed<$type> for $name {
            #[inline]
            fn combiner(self) -> Combiner {
                const { assert!(size_of::<$type>() == Element::$element.size()) };
                Combiner::Kernel(Kernel::new(Op::$op, Element::$element).expect("MPI defines this pair"))
            }
        }
    )*};
}

predefined! {
    [i8: I8, i16: I16, i32: I32, i64: I64, i128: I128, isize: I64, u8: U8, u16: U16, u32: U32, u64: U64, u128: U128, usize: U64]
    /// The sum of integers, floating-point or complex numbers.
    Sum = Sum,
    /// The product of integers, floating-point or complex numbers.
    Product = Prod,
    /// The greatest of integers or floating-point numbers.
    Max = Max,
    /// The least of integers or floating-point numbers.
    Min = Min,
    /// 1 where all integers are nonzero, else 0.
    And = Land,
    /// 1 where any integer is nonzero, else 0.
    Or = Lor,
    /// 1 where an odd number of integers are nonzero, else 0.
    Xor = Lxor,
    /// The bitwise and of integers.
    BitAnd = Band,
    /// The bitwise or of integers.
    BitOr = Bor,
    /// The bitwise exclusive or of integers.
    BitXor = Bxor,
}

defined!([F16: F16, Bf16: Bf16, f32: F32, f64: F64, Complex<f32>: ComplexF32, Complex<f64>: ComplexF64] Sum = Sum);
defined!([F16: F16, Bf16: Bf16, f32: F32, f64: F64, Complex<f32>: ComplexF32, Complex<f64>: ComplexF64] Product = Prod);
defined!([F16: F16, Bf16: Bf16, f32: F32, f64: F64] Max = Max);
defined!([F16: F16, Bf16: Bf16, f32: F32, f64: F64] Min = Min);

predefined! {
    [Located<i16>: I16I32, Located<i32>: I32I32, Located<i64>: I64I32, Located<f32>: F32I32, Located<f64>: F64I32]
    /// The greatest [`Located`] value, with the lowest index that has it.
    MaxLoc = MaxLoc,
    /// The least [`Located`] value, with the lowest index that has it.
    MinLoc = MinLoc,
}

/// A closure as a reduction, from [`commutative`] or [`ordered`]. Pass it by reference to use it again.
///
/// The closure must be associative. It runs on a thread that is in a call to this crate, never in the background, and
/// must not itself use a communicator. If it panics, the panic resumes from the call's `run`, `wait` or `test`, and
/// the peers get [`Error::PeerLost`](crate::Error::PeerLost).
#[derive(Debug)]
pub struct Custom<T> {
    op: Erased,
    element: std::marker::PhantomData<fn(T, T) -> T>,
}

struct Erased(Arc<dyn UserOp>);

impl std::fmt::Debug for Erased {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if self.0.commutative() { "commutative" } else { "ordered" })
    }
}

/// A reduction whose operands may be swapped.
///
/// ```
/// use allround::{InPlace, op};
///
/// let gcd = op::commutative(|mut a: u32, mut b: u32| {
///     while b != 0 {
///         (a, b) = (b, a % b);
///     }
///     a
/// });
/// allround::threads(3, |world| {
///     let mut value = [[12, 30, 42][world.rank()]];
///     world.allreduce(InPlace, &mut value, &gcd).run()?;
///     assert_eq!(value, [6]);
///     Ok(())
/// })?;
/// # Ok::<(), allround::Error>(())
/// ```
pub fn commutative<T: Pod>(combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Custom<T> {
    Custom::new(combine, true)
}

/// A reduction whose first operand always comes from lower ranks than its second, as a matrix product needs.
pub fn ordered<T: Pod>(combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Custom<T> {
    Custom::new(combine, false)
}

impl<T: Pod> Custom<T> {
    fn new(combine: impl Fn(T, T) -> T + Send + Sync + 'static, commutative: bool) -> Self {
        const { assert!(size_of::<T>() > 0, "an element needs a size") };
        let element = std::marker::PhantomData;
        Custom { op: Erased(Arc::new(Elementwise { combine, commutative, element })), element }
    }
}

impl<T> Sealed<T> for Custom<T> {
    fn combiner(self) -> Combiner {
        Combiner::Closure(self.op.0)
    }
}

impl<T> Sealed<T> for &Custom<T> {
    fn combiner(self) -> Combiner {
        Combiner::Closure(self.op.0.clone())
    }
}

struct Elementwise<T, F> {
    combine: F,
    commutative: bool,
    element: std::marker::PhantomData<fn(T, T) -> T>,
}

impl<T: Pod, F: Fn(T, T) -> T + Send + Sync> UserOp for Elementwise<T, F> {
    fn element_size(&self) -> usize {
        size_of::<T>()
    }

    fn commutative(&self) -> bool {
        self.commutative
    }

    unsafe fn combine(&self, left: *mut u8, right: *mut u8, count: usize) -> Result<(), NoMemory> {
        let (left, right) = (left.cast::<T>(), right.cast::<T>());
        for at in 0..count {
            // SAFETY: each pointer has `count` elements, and any bytes are a valid `T`.
            unsafe {
                let result = (self.combine)(left.add(at).read_unaligned(), right.add(at).read_unaligned());
                right.add(at).write_unaligned(result);
            }
        }
        Ok(())
    }
}

/// A closure in one call. It keeps a panic out of the engine, which then goes on with bytes that mean nothing; the
/// peers are told before those can reach them.
pub(super) struct Guarded {
    op: Arc<dyn UserOp>,
    member: Arc<Member>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Guarded {
    pub fn new(op: Arc<dyn UserOp>, member: Arc<Member>) -> Self {
        Guarded { op, member, panic: Mutex::new(None) }
    }

    pub fn resume_panic(&self) {
        let panic = allround_guest::lock(&self.panic).take();
        if let Some(payload) = panic {
            panic::resume_unwind(payload);
        }
    }
}

impl UserOp for Guarded {
    fn element_size(&self) -> usize {
        self.op.element_size()
    }

    fn commutative(&self) -> bool {
        self.op.commutative()
    }

    unsafe fn combine(&self, left: *mut u8, right: *mut u8, count: usize) -> Result<(), NoMemory> {
        let mut panic = allround_guest::lock(&self.panic);
        if panic.is_none() && self.member.usable().is_ok() {
            // SAFETY: both operands hold `count` aligned elements.
            *panic = panic::catch_unwind(AssertUnwindSafe(|| unsafe { self.op.combine(left, right, count) })).err();
            if panic.is_some() {
                self.member.thread_panicked();
            }
        }
        Ok(())
    }
}
