//! What the bytes of each predefined type mean to the predefined ops.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

use allround_reduce::{Element, Kernel, Op};
use rustc_hash::FxHashMap;

use super::contents::{Combiner, TypeEnvelope};
use crate::host::abi::{Family, Handle, PredefinedType, Spelling, abi};

/// The ops that we serve on a type: those that MPI defines, and those that the host adds with a plain meaning.
#[derive(Clone, Copy)]
pub struct Arithmetic {
    element: Option<Element>,
    /// MPI has no logical ops on Fortran's integers, and hosts differ on whether to refuse them.
    fortran_integer: bool,
}

impl Arithmetic {
    pub const NONE: Self = Self { element: None, fortran_integer: false };

    pub(super) fn of(handle: Handle, envelope: &TypeEnvelope, size: usize) -> Self {
        let class = match envelope.combiner {
            Combiner::Named => named(handle),
            Combiner::F90Integer => Some(Class::FortranInteger),
            Combiner::F90Real if fits_long_double(handle, envelope) => Some(Class::CReal),
            Combiner::F90Real => Some(Class::Real),
            Combiner::F90Complex if fits_long_double(handle, envelope) => Some(Class::CComplex),
            Combiner::F90Complex => Some(Class::Complex),
            _ => None,
        };
        Self {
            element: class.and_then(|class| class.element(size)),
            fortran_integer: class == Some(Class::FortranInteger),
        }
    }

    #[inline]
    pub fn kernel(self, op: Op) -> Option<Kernel> {
        if self.fortran_integer && matches!(op, Op::Land | Op::Lor | Op::Lxor) {
            return None;
        }
        Kernel::new(op, self.element?)
    }
}

/// A type but for its size, which is the host's to say.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    Signed,
    Unsigned,
    FortranInteger,
    /// IEEE formats only.
    Real,
    Complex,
    /// The widest is C's `long double`.
    CReal,
    CComplex,
    Logical,
    /// A value with an `int`.
    IntegerInt,
    RealInt,
    /// A value with an index of the same type.
    TwoIntegers,
    TwoReals,
    Exactly(Element),
}

impl Class {
    fn element(self, size: usize) -> Option<Element> {
        use Element::*;
        let candidates: &[Element] = match &self {
            Self::Signed | Self::FortranInteger => &[I8, I16, I32, I64, I128],
            Self::Unsigned => &[U8, U16, U32, U64],
            Self::Real => &[F16, F32, F64, F128],
            Self::Complex => &[ComplexF16, ComplexF32, ComplexF64, ComplexF128],
            Self::CReal => &[F16, F32, F64, Element::LONG_DOUBLE],
            Self::CComplex => &[ComplexF16, ComplexF32, ComplexF64, Element::COMPLEX_LONG_DOUBLE],
            Self::Logical => &[Logical8, Logical16, Logical32, Logical64, Logical128],
            Self::IntegerInt => &[I16I32, I32I32, I64I32],
            Self::RealInt => &[F32I32, F64I32, Element::LONG_DOUBLE_INT],
            Self::TwoIntegers => &[I32I32, I64I64],
            Self::TwoReals => &[F32F32, F64F64],
            Self::Exactly(element) => std::slice::from_ref(element),
        };
        candidates.iter().copied().find(|element| element.size() == size)
    }

    fn of(name: PredefinedType) -> Option<Self> {
        use PredefinedType::*;
        Some(match name {
            Char if c_char::MIN == 0 => Self::Unsigned,
            Char | SignedChar | Short | Int | Long | LongLong | Int8 | Int16 | Int32 | Int64 => Self::Signed,
            Aint | Offset | Count => Self::Signed,
            UnsignedChar | UnsignedShort | Unsigned | UnsignedLong | UnsignedLongLong => Self::Unsigned,
            Uint8 | Uint16 | Uint32 | Uint64 => Self::Unsigned,
            // Open MPI does arithmetic on bytes; the others refuse it.
            Byte if abi().family == Family::OpenMpi => Self::Unsigned,
            Byte => Self::Exactly(Element::Byte),
            Integer | Integer1 | Integer2 | Integer4 | Integer8 | Integer16 => Self::FortranInteger,
            Float | Double | LongDouble => Self::CReal,
            Float16 | Real | DoublePrecision | Real2 | Real4 | Real8 | Real16 => Self::Real,
            Bfloat16 | IntelBfloat16 => Self::Exactly(Element::Bf16),
            CFloatComplex | CDoubleComplex | CLongDoubleComplex => Self::CComplex,
            CxxFloatComplex | CxxDoubleComplex | CxxLongDoubleComplex => Self::CComplex,
            Complex | DoubleComplex | Complex4 | Complex8 | Complex16 | Complex32 => Self::Complex,
            CBool | CxxBool => Self::Exactly(Element::Bool),
            Logical | Logical1 | Logical2 | Logical4 | Logical8 | Logical16 => Self::Logical,
            ShortInt | TwoInt | LongInt => Self::IntegerInt,
            FloatInt | DoubleInt | LongDoubleInt => Self::RealInt,
            TwoInteger => Self::TwoIntegers,
            TwoReal | TwoDoublePrecision => Self::TwoReals,
            Wchar | Character | Packed => return None,
        })
    }
}

const fn extension(name: &'static str, open_mpi: Option<&'static CStr>, standard: Option<u32>) -> Spelling {
    Spelling { name, open_mpi, mpich: None, standard }
}

/// Types of one vendor only. The two numbers are what Intel MPI adds to the standard ABI.
const EXTENSIONS: [(Spelling, Class); 4] = [
    (extension("MPIX_C_SHORT_FLOAT_COMPLEX", Some(c"ompi_mpi_c_short_float_complex"), None), Class::Complex),
    (extension("MPIX_CXX_SHORT_FLOAT_COMPLEX", Some(c"ompi_mpi_cxx_sfltcplex"), None), Class::Complex),
    (extension("MPIX_C_FLOAT16", None, Some(0x2f8)), Class::Real),
    (extension("MPIX_C_BF16", None, Some(0x2f9)), Class::Exactly(Element::Bf16)),
];

/// Judged by the handle alone.
pub fn is_named(handle: Handle) -> bool {
    classes().contains_key(&handle)
}

fn classes() -> &'static FxHashMap<Handle, Option<Class>> {
    static CLASSES: OnceLock<FxHashMap<Handle, Option<Class>>> = OnceLock::new();
    // Not `get_or_init`: the search takes the loader's lock, which another thread may hold while it calls us.
    CLASSES.get().unwrap_or_else(|| {
        let standard =
            PredefinedType::ALL.iter().filter_map(|&name| Some((abi().handle(name.spelling())?, Class::of(name))));
        let extensions =
            EXTENSIONS.iter().filter_map(|(spelling, class)| Some((abi().handle(spelling)?, Some(*class))));
        let found = standard.chain(extensions).collect();
        CLASSES.get_or_init(|| found)
    })
}

fn named(handle: Handle) -> Option<Class> {
    classes().get(&handle).copied().flatten().or_else(|| resized_fortran_default(handle))
}

/// MPICH has a type's size in its handle, so the handles of Fortran's default kinds change with `-i8` and `-r8`.
fn resized_fortran_default(handle: Handle) -> Option<Class> {
    use PredefinedType::*;
    const SIZE_BITS: usize = 0xff00;
    let defaults = [Integer, Real, DoublePrecision, Complex, DoubleComplex, Logical, TwoInteger, TwoReal];
    let matches = |name: &PredefinedType| {
        name.spelling().mpich.is_some_and(|usual| (usual as usize ^ handle.0) & !SIZE_BITS == 0)
    };
    defaults.into_iter().find(matches).filter(|_| abi().family == Family::Mpich).and_then(Class::of)
}

/// `selected_real_kind` gives the x87 format, which is as large as binary128, for up to 18 digits.
fn fits_long_double(handle: Handle, envelope: &TypeEnvelope) -> bool {
    envelope.contents(handle).is_some_and(|contents| matches!(contents.numbers[..], [..=18, _]))
}
