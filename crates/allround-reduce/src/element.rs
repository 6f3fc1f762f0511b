//! The types that kernels work on.

macro_rules! elements {
    ($($variant:ident, $name:literal, $size:literal, $doc:literal;)*) => {
        /// The packed representation of one vector element.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Element {
            $(#[doc = $doc] $variant,)*
        }

        impl Element {
            /// Every element type, in the order of their discriminants.
            pub const ALL: [Element; [$($name),*].len()] = [$(Element::$variant),*];

            /// The packed size in bytes: 12 for a `double` with an `int`.
            #[inline]
            pub const fn size(self) -> usize {
                match self {
                    $(Element::$variant => $size,)*
                }
            }

            /// A short name for messages.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Element::$variant => $name,)*
                }
            }
        }
    };
}

elements! {
    I8, "i8", 1, "A signed 8-bit integer.";
    I16, "i16", 2, "A signed 16-bit integer.";
    I32, "i32", 4, "A signed 32-bit integer.";
    I64, "i64", 8, "A signed 64-bit integer.";
    I128, "i128", 16, "A signed 128-bit integer.";
    U8, "u8", 1, "An unsigned 8-bit integer.";
    U16, "u16", 2, "An unsigned 16-bit integer.";
    U32, "u32", 4, "An unsigned 32-bit integer.";
    U64, "u64", 8, "An unsigned 64-bit integer.";
    U128, "u128", 16, "An unsigned 128-bit integer.";
    F16, "f16", 2, "IEEE binary16.";
    Bf16, "bf16", 2, "The upper half of a binary32.";
    F32, "f32", 4, "IEEE binary32.";
    F64, "f64", 8, "IEEE binary64.";
    F80, "f80", 16, "The x87 80-bit format, then six bytes of padding.";
    F128, "f128", 16, "IEEE binary128: Fortran's `REAL*16`.";
    ComplexF16, "complex f16", 4, "Two binary16, the real part first.";
    ComplexBf16, "complex bf16", 4, "Two bf16, the real part first.";
    ComplexF32, "complex f32", 8, "Two binary32, the real part first.";
    ComplexF64, "complex f64", 16, "Two binary64, the real part first.";
    ComplexF80, "complex f80", 32, "Two padded x87 values, the real part first.";
    ComplexF128, "complex f128", 32, "Two binary128, the real part first.";
    Bool, "bool", 1, "The `bool` of C and C++.";
    Logical8, "logical8", 1, "Fortran's `LOGICAL*1`.";
    Logical16, "logical16", 2, "Fortran's `LOGICAL*2`.";
    Logical32, "logical32", 4, "Fortran's `LOGICAL*4`, the usual default.";
    Logical64, "logical64", 8, "Fortran's `LOGICAL*8`.";
    Logical128, "logical128", 16, "Fortran's `LOGICAL*16`.";
    Byte, "byte", 1, "Eight bits with no arithmetic.";
    I16I32, "i16 with i32", 6, "A value and its index: `MPI_SHORT_INT`.";
    I32I32, "i32 with i32", 8, "A value and its index: `MPI_2INT` and `MPI_2INTEGER`.";
    I64I32, "i64 with i32", 12, "A value and its index: `MPI_LONG_INT`.";
    I64I64, "i64 with i64", 16, "A value and its index: `MPI_2INTEGER` where integers have eight bytes.";
    F32I32, "f32 with i32", 8, "A value and its index: `MPI_FLOAT_INT`.";
    F64I32, "f64 with i32", 12, "A value and its index: `MPI_DOUBLE_INT`.";
    F80I32, "f80 with i32", 20, "A value and its index: `MPI_LONG_DOUBLE_INT` on x86-64.";
    F128I32, "f128 with i32", 20, "A value and its index: `MPI_LONG_DOUBLE_INT` on aarch64.";
    F32F32, "f32 with f32", 8, "A value and its index: `MPI_2REAL`.";
    F64F64, "f64 with f64", 16, "A value and its index: `MPI_2DOUBLE_PRECISION`.";
}

const X87: bool = cfg!(target_arch = "x86_64");

impl Element {
    /// This machine's C `long double`.
    pub const LONG_DOUBLE: Element = if X87 { Element::F80 } else { Element::F128 };
    /// This machine's C `long double _Complex`.
    pub const COMPLEX_LONG_DOUBLE: Element = if X87 { Element::ComplexF80 } else { Element::ComplexF128 };
    /// This machine's `MPI_LONG_DOUBLE_INT`.
    pub const LONG_DOUBLE_INT: Element = if X87 { Element::F80I32 } else { Element::F128I32 };
}
