//! MPI's predefined operations.

/// A predefined reduction. All are commutative.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Op {
    /// The sum.
    Sum,
    /// The product.
    Prod,
    /// The greater value.
    Max,
    /// The lesser value.
    Min,
    /// Logical and.
    Land,
    /// Logical or.
    Lor,
    /// Logical exclusive or.
    Lxor,
    /// Bitwise and.
    Band,
    /// Bitwise or.
    Bor,
    /// Bitwise exclusive or.
    Bxor,
    /// The greater value, with its index.
    MaxLoc,
    /// The lesser value, with its index.
    MinLoc,
}

impl Op {
    /// Every operation, in the order of their discriminants.
    pub const ALL: [Op; 12] = [
        Op::Sum,
        Op::Prod,
        Op::Max,
        Op::Min,
        Op::Land,
        Op::Lor,
        Op::Lxor,
        Op::Band,
        Op::Bor,
        Op::Bxor,
        Op::MaxLoc,
        Op::MinLoc,
    ];

    /// MPI's name in lower case, without the prefix: `sum`, `maxloc`.
    pub const fn name(self) -> &'static str {
        match self {
            Op::Sum => "sum",
            Op::Prod => "prod",
            Op::Max => "max",
            Op::Min => "min",
            Op::Land => "land",
            Op::Lor => "lor",
            Op::Lxor => "lxor",
            Op::Band => "band",
            Op::Bor => "bor",
            Op::Bxor => "bxor",
            Op::MaxLoc => "maxloc",
            Op::MinLoc => "minloc",
        }
    }
}
