//! Every kernel, at every level that this CPU has, against an independent reference.

mod reference;
mod values;

use allround_reduce::{Element, Kernel, Level, Op, copy_streaming};
use fastrand::Rng;

const FENCE: u8 = 0xa5;

fn all_kernels() -> impl Iterator<Item = Kernel> {
    // Valgrind computes the x87's format in 64 bits.
    let is_exact = |element: &Element| {
        !matches!(element, Element::F80 | Element::ComplexF80) || std::env::var_os("ALLROUND_TEST_VALGRIND").is_none()
    };
    Element::ALL
        .into_iter()
        .filter(is_exact)
        .flat_map(|element| Op::ALL.into_iter().filter_map(move |op| Kernel::new(op, element)))
}

/// Bytes at a random alignment, with known bytes on both sides.
struct Fenced {
    memory: Vec<u8>,
    start: usize,
}

impl Fenced {
    fn new(rng: &mut Rng, bytes: &[u8]) -> Fenced {
        let start = rng.usize(64..128);
        Fenced { memory: [&vec![FENCE; start], bytes, &[FENCE; 64]].concat(), start }
    }

    fn pointer(&mut self) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(self.start)
    }

    fn contents(&self) -> &[u8] {
        let end = self.memory.len() - 64;
        assert!(self.memory[..self.start].iter().chain(&self.memory[end..]).all(|&byte| byte == FENCE), "overrun");
        &self.memory[self.start..end]
    }
}

/// Runs at each level, into a separate buffer and into one of the inputs.
#[track_caller]
fn expect(rng: &mut Rng, kernel: Kernel, inputs: &[Vec<u8>], expected: &[u8]) {
    let size = kernel.element_size();
    for kernel in Level::ALL.into_iter().filter_map(|level| kernel.at_level(level)) {
        for target in [inputs.len(), rng.usize(..inputs.len())] {
            let before = [inputs, &[vec![0x3c; expected.len()]]].concat();
            let mut buffers: Vec<Fenced> = before.iter().map(|bytes| Fenced::new(rng, bytes)).collect();
            let pointers: Vec<*const u8> = buffers.iter_mut().map(|buffer| buffer.pointer().cast_const()).collect();
            // SAFETY: separate buffers of that many elements, one of which is the output.
            unsafe { kernel.reduce(pointers[target].cast_mut(), &pointers[..inputs.len()], expected.len() / size) };
            let results = buffers[target].contents().chunks(size).zip(expected.chunks(size));
            for (position, (actual, expected)) in results.enumerate() {
                let operands = || inputs.iter().map(|input| &input[position * size..][..size]).collect::<Vec<_>>();
                assert!(actual == expected, "{kernel:?} of {:x?} gave {actual:x?}, not {expected:x?}", operands());
            }
            for (index, buffer) in buffers.iter().enumerate() {
                assert!(index == target || buffer.contents() == before[index], "{kernel:?} changed input {index}");
            }
        }
    }
}

fn check_random(rng: &mut Rng, kernel: Kernel, inputs: usize, count: usize) {
    let inputs: Vec<_> = (0..inputs).map(|_| values::vector(rng, kernel.element(), count)).collect();
    expect(rng, kernel, &inputs, &reference::reduce(kernel.op(), kernel.element(), &inputs));
}

/// One written-out case, repeated so that the vector loops see it too.
#[track_caller]
fn case(op: Op, element: Element, left: &[u8], right: &[u8], expected: &[u8]) {
    let kernel = Kernel::new(op, element).unwrap();
    for inputs in [[left, right], [right, left]] {
        expect(&mut Rng::with_seed(0), kernel, &inputs.map(|input| input.repeat(67)), &expected.repeat(67));
    }
}

#[test]
fn kernels_exist_exactly_where_mpi_defines_them() {
    for element in Element::ALL {
        let kind = reference::kind(element);
        assert_eq!(element.size(), kind.fields().iter().map(|field| field.size()).sum::<usize>(), "{element:?}");
        let found: Vec<Op> = Op::ALL.into_iter().filter(|&op| Kernel::new(op, element).is_some()).collect();
        assert_eq!(found, kind.ops(), "{element:?}");
    }
}

#[test]
fn pairs_of_hard_values() {
    let mut rng = Rng::with_seed(1);
    for kernel in all_kernels() {
        let in_software = matches!(kernel.element(), Element::F80 | Element::F128);
        check_random(&mut rng, kernel, 2, if in_software { 60_000 } else { 3000 });
    }
}

#[test]
fn any_count_and_number_of_inputs() {
    let mut rng = Rng::with_seed(2);
    for kernel in all_kernels() {
        let per_block = 64 / kernel.element_size();
        for inputs in (1..=9).chain([15, 16, 17, 21]) {
            for count in [0, 1, per_block, rng.usize(1..3 * per_block)] {
                check_random(&mut rng, kernel, inputs, count);
            }
        }
    }
}

#[test]
fn deep_trees_over_many_tiles() {
    let mut rng = Rng::with_seed(3);
    for (op, element) in [(Op::Sum, Element::F32), (Op::Sum, Element::Bf16), (Op::MinLoc, Element::F64I32)] {
        for inputs in [5, 6, 7, 13, 33, 64, 65, 130] {
            check_random(&mut rng, Kernel::new(op, element).unwrap(), inputs, 4500 / element.size());
        }
    }
}

#[test]
fn every_sixteen_bit_float_is_an_operand() {
    let mut rng = Rng::with_seed(4);
    let every: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
    for kernel in all_kernels().filter(|kernel| matches!(kernel.element(), Element::F16 | Element::Bf16)) {
        let inputs = [every.clone(), values::vector(&mut rng, kernel.element(), 1 << 16)];
        expect(&mut rng, kernel, &inputs, &reference::reduce(kernel.op(), kernel.element(), &inputs));
    }
}

#[test]
fn the_output_may_be_several_of_the_inputs() {
    let kernel = Kernel::new(Op::Sum, Element::U32).unwrap();
    for inputs in 1..=20 {
        let mut data: Vec<u32> = (0..1500).collect();
        let pointer = data.as_mut_ptr().cast::<u8>();
        // SAFETY: every input is the output.
        unsafe { kernel.reduce(pointer, &vec![pointer.cast_const(); inputs], data.len()) };
        assert!(data.iter().zip(0..).all(|(&sum, value)| sum == value * inputs as u32));
    }
}

#[test]
fn integers_wrap_and_keep_their_signedness() {
    case(Op::Sum, Element::U8, &[200], &[200], &[144]);
    case(Op::Max, Element::U64, &[0xff; 8], &1u64.to_le_bytes(), &[0xff; 8]);
    case(Op::Max, Element::I64, &[0xff; 8], &1u64.to_le_bytes(), &1u64.to_le_bytes());
}

#[test]
fn nans_and_zeros_follow_the_rule() {
    let (odd_nan, nan) = (0xff80_0123u32.to_le_bytes(), 0x7fc0_0000u32.to_le_bytes());
    for op in [Op::Sum, Op::Prod, Op::Max, Op::Min] {
        case(op, Element::F32, &odd_nan, &1f32.to_le_bytes(), &nan);
    }
    case(Op::Sum, Element::F32, &f32::INFINITY.to_le_bytes(), &f32::NEG_INFINITY.to_le_bytes(), &nan);
    let (plus, minus) = (0f32.to_le_bytes(), (-0f32).to_le_bytes());
    case(Op::Max, Element::F32, &plus, &minus, &plus);
    case(Op::Min, Element::F32, &plus, &minus, &minus);
    let at = |value: [u8; 4], index: i32| [value, index.to_le_bytes()].concat();
    case(Op::MaxLoc, Element::F32I32, &at(plus, 7), &at(minus, 3), &at(plus, 3));
    case(Op::MinLoc, Element::F32I32, &at(odd_nan, 7), &at(minus, 3), &at(nan, 7));
}

#[test]
fn each_fortran_compiler_gets_its_own_true() {
    let [no, gnu, intel, other] = [0i32, 1, -1, 6].map(i32::to_le_bytes);
    for (yes, result) in [(gnu, gnu), (intel, intel), (other, gnu)] {
        case(Op::Land, Element::Logical32, &yes, &yes, &result);
        case(Op::Lor, Element::Logical32, &yes, &no, &result);
        case(Op::Lxor, Element::Logical32, &yes, &no, &result);
        case(Op::Lxor, Element::Logical32, &yes, &yes, &no);
    }
}

#[test]
fn x87_padding_and_odd_encodings() {
    let x87 = |padding: u128, top: u128, significand: u128| (padding << 80 | top << 64 | significand).to_le_bytes();
    let (zero, one) = (x87(0, 0, 0), x87(0xdead, 0x3fff, 1 << 63));
    case(Op::Sum, Element::F80, &one, &one, &x87(0, 0x4000, 1 << 63));
    case(Op::Max, Element::F80, &one, &zero, &x87(0, 0x3fff, 1 << 63));
    // Without its leading one a value is invalid; with a needless one, it has the least normal exponent.
    case(Op::Sum, Element::F80, &x87(0, 0x3fff, 1 << 62), &one, &x87(0, 0x7fff, 3 << 62));
    case(Op::Sum, Element::F80, &x87(0, 0, 1 << 63), &zero, &x87(0, 1, 1 << 63));
}

#[test]
fn streaming_copies_any_length_at_any_alignment() {
    let mut rng = Rng::with_seed(5);
    for length in (0..400).chain([4096, 100_003]) {
        let bytes: Vec<u8> = (0..length).map(|_| rng.u8(..)).collect();
        let (mut from, mut to) = (Fenced::new(&mut rng, &bytes), Fenced::new(&mut rng, &vec![0; length]));
        // SAFETY: two separate buffers of that length.
        unsafe { copy_streaming(to.pointer(), from.pointer(), length) };
        assert_eq!(to.contents(), bytes);
    }
}

/// They are computed in software, which has to ask for the mode.
#[test]
#[cfg(target_arch = "x86_64")]
fn long_doubles_round_as_the_thread_says() {
    use rustc_apfloat::ieee::{Quad, X87DoubleExtended};
    use rustc_apfloat::{Float, Round};
    unsafe extern "C" {
        safe fn fesetround(mode: i32) -> i32;
    }
    fn check<F: Float>(rng: &mut Rng, element: Element, (mode, round): (i32, Round)) {
        let read = |bytes: &[u8]| {
            F::from_bits(u128::from_le_bytes(bytes.try_into().unwrap()) << (128 - F::BITS) >> (128 - F::BITS))
        };
        let [left, right] = [(); 2].map(|()| values::vector(rng, element, 2000));
        for op in [Op::Sum, Op::Prod] {
            let mut result = vec![0; left.len()];
            fesetround(mode);
            // SAFETY: three separate buffers of that many elements.
            unsafe {
                Kernel::new(op, element).unwrap().reduce(result.as_mut_ptr(), &[left.as_ptr(), right.as_ptr()], 2000)
            };
            fesetround(0);
            for ((left, right), result) in
                left.chunks(16).map(read).zip(right.chunks(16).map(read)).zip(result.chunks(16))
            {
                let wanted = if op == Op::Sum { left.add_r(right, round) } else { left.mul_r(right, round) }.value;
                assert!(
                    wanted.is_nan() || wanted.to_bits() == read(result).to_bits(),
                    "{left} {op:?} {right}, {round:?}"
                );
            }
        }
    }
    let rng = &mut Rng::with_seed(3);
    for mode in [(0x400, Round::TowardNegative), (0x800, Round::TowardPositive), (0xc00, Round::TowardZero)] {
        check::<X87DoubleExtended>(rng, Element::F80, mode);
        check::<Quad>(rng, Element::F128, mode);
    }
}
