//! CPython's three encodings of which line each instruction has.

/// How far below the code's first line the instruction at this offset in bytes is.
pub fn lines_after_first(minor: u32, mut table: impl Iterator<Item = u8>, offset: i64) -> i64 {
    let mut end = 0;
    let mut lines = 0;
    while let Some((bytes, step)) = if minor < 11 { pair(minor, &mut table) } else { location(&mut table) } {
        end += bytes;
        // Before 3.10 an entry's step follows its instructions, and since then it comes before them.
        if end <= offset || minor >= 10 {
            lines += step;
        }
        if end > offset {
            break;
        }
    }
    lines
}

/// The bytes of instructions that an entry covers, and its step in lines.
fn pair(minor: u32, table: &mut impl Iterator<Item = u8>) -> Option<(i64, i64)> {
    const NO_LINE: i8 = -128;
    let (bytes, step) = (table.next()?, table.next()? as i8);
    Some((bytes.into(), if minor == 10 && step == NO_LINE { 0 } else { step.into() }))
}

/// The same from the table of 3.11 and later, which also has columns.
fn location(table: &mut impl Iterator<Item = u8>) -> Option<(i64, i64)> {
    // Only an entry's first byte has its top bit set, so the columns of the entry before need no decoding.
    let head = table.find(|byte| byte & 0x80 != 0)?;
    let step = match head >> 3 & 15 {
        form @ 10..=12 => i64::from(form) - 10,
        13 | 14 => signed_number(table)?,
        _ => 0,
    };
    Some((2 * (i64::from(head & 7) + 1), step))
}

/// Six bits a byte, lowest first, with the sign in the lowest bit of all.
fn signed_number(table: &mut impl Iterator<Item = u8>) -> Option<i64> {
    let mut number = 0;
    for shift in (0..36).step_by(6) {
        let byte = table.next()?;
        number |= i64::from(byte & 63) << shift;
        if byte & 64 == 0 {
            break;
        }
    }
    Some(if number & 1 == 1 { -(number >> 1) } else { number >> 1 })
}
