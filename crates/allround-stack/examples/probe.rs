//! A library that prints stacks, for the tests to load into programs in each language.

use std::cell::RefCell;
use std::ffi::CStr;
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use allround_stack::{Callers, Frame, Name, Origin, Sampler, Thread};

/// Exported functions by name, other code as `?`, and Python as `function@file:line`.
fn describe(frames: &[Frame]) -> String {
    let describe = |frame: &Frame| match frame {
        Frame::Source(line) => format!("{}@{}:{}", line.function, line.file.rsplit('/').next().unwrap(), line.line),
        // SAFETY: the structure is plain data, and the loader gives a name that ends in a zero.
        Frame::Code { address, function } => unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            let is_named = libc::dladdr((address - 1) as _, &raw mut info) != 0 && !info.dli_sname.is_null();
            let is_at_start = is_named && info.dli_saddr as usize == function - 1;
            if is_at_start { CStr::from_ptr(info.dli_sname).to_string_lossy().into() } else { "?".into() }
        },
    };
    frames.iter().map(describe).collect::<Vec<_>>().join(" ")
}

/// Prints the stack as it was described when first seen.
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn probe_callers() {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("mov rdi, [rsp]", "mov rsi, rsp", "jmp {}", sym print_callers);
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("mov x0, x30", "mov x1, sp", "b {}", sym print_callers);
}

extern "C" fn print_callers(return_address: usize, stack_pointer: usize) {
    thread_local!(static CALLERS: RefCell<Callers<&'static str>> = RefCell::default());
    let mut age = "known";
    let name = |frames: &[Frame], _| {
        age = "new";
        Name::Final(&*describe(frames).leak())
    };
    // SAFETY: the stub has passed on the origin of this call.
    let name =
        CALLERS.with_borrow_mut(|callers| unsafe { callers.identify(Origin { return_address, stack_pointer }, name) });
    println!("{age} {}", name.unwrap_or_default());
}

static SAMPLING: Mutex<Option<(Sender<()>, JoinHandle<String>)>> = Mutex::new(None);

/// Samples the calling thread. With `eagerly`, drains follow each other without a pause.
#[unsafe(no_mangle)]
extern "C" fn probe_start(eagerly: bool) {
    let mut sampler = Sampler::new();
    sampler.watch(Thread::current(), 0);
    let (stop, stopped) = mpsc::channel();
    let started = Instant::now();
    let sample = move || {
        let (mut lines, mut is_last) = (String::new(), false);
        loop {
            let pause = sampler.drain(
                |_| Default::default(),
                |sample| {
                    let (at, weight) = ((sample.at - started).as_secs_f64(), sample.weight.as_secs_f64());
                    // `dladdr` would race with a program that unloads libraries.
                    let frames = if eagerly { "?".into() } else { describe(sample.frames) };
                    lines += &format!("{at} {weight} {:?} {} {frames}\n", sample.kind, sample.in_library);
                },
            );
            if is_last {
                return format!("{:?}\n{lines}", sampler.access());
            }
            is_last =
                stopped.recv_timeout(if eagerly { Duration::ZERO } else { pause }) != Err(RecvTimeoutError::Timeout);
        }
    };
    *SAMPLING.lock().unwrap() = Some((stop, std::thread::spawn(sample)));
}

/// Prints whether the kernel gave samples, and then a line for each.
#[unsafe(no_mangle)]
extern "C" fn probe_stop() {
    let (stop, thread) = SAMPLING.lock().unwrap().take().unwrap();
    drop(stop);
    print!("{}", thread.join().unwrap());
}

/// Stands for a call of MPI, in which the thread sleeps.
#[unsafe(no_mangle)]
extern "C" fn probe_wait(milliseconds: u32) {
    std::thread::sleep(Duration::from_millis(milliseconds.into()));
    std::hint::black_box(());
}
