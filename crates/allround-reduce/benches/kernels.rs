//! `cargo bench -p allround-reduce`: the cost of a call, and input bandwidth at each level of this CPU.

use std::hint::black_box;
use std::time::Instant;

use allround_reduce::{Element, Kernel, Level, Op, copy_streaming};

/// Nanoseconds for one call, from the best of several batches.
fn time(bytes: usize, mut call: impl FnMut()) -> f64 {
    let calls = (4 << 20) / (bytes + 64) + 1;
    let batch = |_| {
        let start = Instant::now();
        (0..calls).for_each(|_| call());
        start.elapsed().as_secs_f64() * 1e9 / calls as f64
    };
    (0..7).map(batch).fold(f64::INFINITY, f64::min)
}

fn time_kernel(kernel: Kernel, inputs: usize, count: usize) -> f64 {
    let bytes = count * kernel.element_size();
    // An ordinary number in every format.
    let mut buffers = vec![[0x80, 0xbf].repeat(bytes.div_ceil(2)); inputs + 1];
    let pointers: Vec<*const u8> = buffers.iter_mut().map(|buffer| buffer.as_mut_ptr().cast_const()).collect();
    // SAFETY: separate buffers of `count` elements.
    time(bytes * inputs, || unsafe {
        black_box(kernel).reduce(pointers[0].cast_mut(), black_box(&pointers[1..]), black_box(count));
    })
}

fn main() {
    println!("{:36}{:>12}{:>36}", "", "ns for one", "GB/s read from 16 KiB inputs");
    println!("{:36}{:>12}{:>12}{:>12}{:>12}", "kernel", "element", "2 inputs", "4 inputs", "16 inputs");
    for (op, element) in [
        (Op::Sum, Element::F32),
        (Op::Sum, Element::F64),
        (Op::Max, Element::F64),
        (Op::Sum, Element::I32),
        (Op::Sum, Element::F16),
        (Op::Sum, Element::Bf16),
        (Op::Prod, Element::ComplexF64),
        (Op::Lxor, Element::Logical32),
        (Op::MinLoc, Element::F64I32),
        (Op::Sum, Element::LONG_DOUBLE),
    ] {
        for kernel in Level::ALL.into_iter().filter_map(|level| Kernel::new(op, element)?.at_level(level)) {
            print!("{:36}{:12.1}", format!("{kernel:?}"), time_kernel(kernel, 2, 1));
            for inputs in [2, 4, 16] {
                print!("{:12.1}", (inputs << 14) as f64 / time_kernel(kernel, inputs, (1 << 14) / element.size()));
            }
            println!();
        }
    }
    println!("\n{:36}{:>12}{:>12}", "GB/s copied", "ordinary", "streaming");
    for bytes in [1 << 20, 8 << 20, 64 << 20] {
        let (from, mut to) = (vec![1u8; bytes], vec![2u8; bytes]);
        let ordinary = time(bytes, || black_box(&mut to).copy_from_slice(&from));
        // SAFETY: two separate buffers of that length.
        let streaming = time(bytes, || unsafe { copy_streaming(black_box(to.as_mut_ptr()), from.as_ptr(), bytes) });
        println!(
            "{:36}{:12.1}{:12.1}",
            format!("{} MiB", bytes >> 20),
            bytes as f64 / ordinary,
            bytes as f64 / streaming
        );
    }
}
