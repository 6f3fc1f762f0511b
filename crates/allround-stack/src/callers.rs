//! Tells apart the stacks from which a thread makes a call, without unwinding them each time.
//!
//! A stack is unwound when it is first seen, which shows where its return addresses lie. A later call with the same
//! return address and stack pointer only compares those words. The first that differs leads on to another known stack.
//! Programs repeat themselves, so the search begins with the two stacks that last followed the previous one.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use crate::memory::Direct;
use crate::python::{self, Interpreter};
use crate::unwind::{Step, Unwinder, machine};
use crate::{Frame, fork};
use allround_guest::objects::Object;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// Beyond this a thread forgets its stacks and learns them anew, which keeps the table under 2 MiB.
const MOST_STACKS: usize = 3500;

/// So many words of a stack are compared in one turn of a loop.
const GROUP: usize = 2;

/// A call, as the called function finds it at its first instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Origin {
    pub return_address: usize,
    pub stack_pointer: usize,
}

impl Origin {
    /// Gives `action` the origin of this very call, for code that has no stub to take one from.
    #[inline(always)]
    pub fn here(mut action: &mut dyn FnMut(Self)) {
        extern "C-unwind" fn within(action: &mut &mut dyn FnMut(Origin), return_address: usize, stack_pointer: usize) {
            action(Origin { return_address, stack_pointer });
        }
        // SAFETY: it only fills two registers for arguments, and leaves the stack as its caller's call made it.
        #[unsafe(naked)]
        extern "C-unwind" fn stub(_: &mut &mut dyn FnMut(Origin)) {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!("mov rsi, [rsp]", "mov rdx, rsp", "jmp {}", sym within);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!("mov x1, x30", "mov x2, sp", "b {}", sym within);
        }
        stub(&mut action);
    }
}

/// What the user of [`Callers`] calls a stack.
#[derive(Clone, Copy)]
pub enum Name<T> {
    Final(T),
    /// To be asked for again when the stack has been seen 16 times as often.
    ForNow(T),
}

/// The stacks that one thread has called from, each with a name. Only their innermost frames count.
pub struct Callers<T, const MOST_FRAMES: usize = 24> {
    /// From a call's origin to the first stack that had it, and from a difference to the stack that explains it.
    branches: FxHashMap<(usize, usize), Branch>,
    stacks: Vec<Known<T>>,
    previous: usize,
    expected: usize,
    /// By the native stack and a fingerprint of the Python frames beyond it.
    interpreted: FxHashMap<(usize, usize), Option<Named<T>>>,
    unwinder: Unwinder,
    lines: python::Lines,
    bounds: Option<ThreadStack>,
    stays_on_its_thread: PhantomData<*const ()>,
}

#[derive(Clone, Copy)]
struct Branch {
    stack: u32,
    /// How many of its checks have been passed on the way here.
    passed: u32,
}

struct Known<T> {
    origin: Origin,
    /// The two stacks that last came after this one, the latest first. A call in a loop has both.
    next: [u32; 2],
    /// Its checks, filled up to whole groups.
    nearest: [Check; GROUP],
    further: Box<[[Check; GROUP]]>,
    /// Set if it ends in the Python interpreter, in which case it has no name of its own.
    interpreter: Option<&'static Interpreter>,
    named: Option<Named<T>>,
}

impl<T> Known<T> {
    /// # Safety
    /// `origin` is of a call that this thread is in.
    #[inline(always)]
    unsafe fn is_current(&self, origin: Origin) -> bool {
        // SAFETY: the slots lie between this same stack pointer and the top of this thread's stack.
        let holds = |check: &Check| unsafe { check.read() == check.word };
        self.origin == origin
            && self.nearest.iter().all(holds)
            && self.further.iter().all(|group| group.iter().all(holds))
    }

    fn checks(&self) -> impl Iterator<Item = &Check> {
        self.nearest.iter().chain(self.further.as_flattened())
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Check {
    slot: usize,
    word: usize,
}

impl Check {
    fn passing() -> Self {
        static ZERO: usize = 0;
        Self { slot: (&raw const ZERO).expose_provenance(), word: ZERO }
    }

    /// # Safety
    /// The slot is in a live frame of this thread, or is static.
    #[inline(always)]
    unsafe fn read(&self) -> usize {
        // SAFETY: the same contract.
        unsafe { (self.slot as *const usize).read_volatile() }
    }
}

#[derive(Clone, Copy)]
struct Named<T> {
    name: T,
    /// The calls after which it was named.
    calls: u32,
    /// The calls until it is named again, or 0 for never.
    remaining: u32,
}

impl<T: Copy> Named<T> {
    #[inline(always)]
    fn still_valid(named: &mut Option<Self>) -> Option<T> {
        let named = named.as_mut()?;
        match named.remaining {
            0 => {}
            1 => return None,
            _ => named.remaining -= 1,
        }
        Some(named.name)
    }

    fn ask(named: &mut Option<Self>, name: impl FnOnce(u32) -> Name<T>) -> T {
        let calls = named.map_or(1, |named| named.calls.saturating_mul(16));
        let (name, remaining) = match name(calls) {
            Name::Final(name) => (name, 0),
            Name::ForNow(name) => (name, calls.saturating_mul(15)),
        };
        *named = Some(Self { name, calls, remaining });
        name
    }
}

/// Where a search among the known stacks ended without a match.
struct Miss {
    key: (usize, usize),
    /// The stack that was last compared.
    nearest: Option<usize>,
}

impl<T, const MOST_FRAMES: usize> Default for Callers<T, MOST_FRAMES> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T, const MOST_FRAMES: usize> Callers<T, MOST_FRAMES> {
    pub const fn new() -> Self {
        Self {
            branches: FxHashMap::with_hasher(FxBuildHasher),
            stacks: Vec::new(),
            previous: 0,
            expected: 0,
            interpreted: FxHashMap::with_hasher(FxBuildHasher),
            unwinder: Unwinder::new(),
            lines: python::Lines::new(),
            bounds: None,
            stays_on_its_thread: PhantomData,
        }
    }
}

impl<T: Copy, const MOST_FRAMES: usize> Callers<T, MOST_FRAMES> {
    /// The name of the current stack. `name` gives it, from the frames and the number of calls seen from there. The
    /// first frame is that of the return address. `None` while another thread forks.
    ///
    /// # Safety
    /// `origin` is of a call that this thread is in.
    #[inline(always)]
    pub unsafe fn identify(&mut self, origin: Origin, name: impl FnOnce(&[Frame], u32) -> Name<T>) -> Option<T> {
        // SAFETY: this thread is in the call, so the frames above it are live.
        unsafe { self.expected(origin).or_else(|| self.identify_unexpected(origin, name)) }
    }

    /// The name of the current stack, if it is the one that last came after the previous one. It never panics.
    ///
    /// # Safety
    /// As for [`Self::identify`].
    #[inline(always)]
    pub unsafe fn expected(&mut self, origin: Origin) -> Option<T> {
        let known = self.stacks.get_mut(self.expected)?;
        // SAFETY: this thread is in the call.
        unsafe { known.is_current(origin) }.then_some(())?;
        let name = Named::still_valid(&mut known.named)?;
        self.previous = std::mem::replace(&mut self.expected, known.next[0] as usize);
        Some(name)
    }

    /// [`Self::identify`], once [`Self::expected`] has failed.
    ///
    /// # Safety
    /// As for [`Self::identify`].
    #[inline(never)]
    pub unsafe fn identify_unexpected(
        &mut self,
        origin: Origin,
        name: impl FnOnce(&[Frame], u32) -> Name<T>,
    ) -> Option<T> {
        // SAFETY: this thread is in the call, so the frames above it are live.
        let index = unsafe { self.search(origin) }.map_or_else(|miss| self.learn(origin, miss), Some)?;
        if let Some(previous) = self.stacks.get_mut(self.previous).filter(|it| it.next[0] != index as u32) {
            previous.next = [index as u32, previous.next[0]];
        }
        self.previous = index;
        self.expected = self.stacks[index].next[0] as usize;
        // SAFETY: this thread is in the call, so the frames above it are live.
        Named::still_valid(&mut self.stacks[index].named).or_else(|| unsafe { self.name_of(index, origin, name) })
    }

    #[inline(always)]
    unsafe fn search(&self, origin: Origin) -> Result<usize, Miss> {
        // SAFETY: this thread is in the call.
        let is_current = |index: usize| self.stacks.get(index).is_some_and(|known| unsafe { known.is_current(origin) });
        // One that ends in the interpreter has no name, and so may be the expected one after all.
        if self.stacks.get(self.expected).is_some_and(|known| known.interpreter.is_some()) && is_current(self.expected)
        {
            return Ok(self.expected);
        }
        if let Some(other) = self.stacks.get(self.previous).map(|previous| previous.next[1] as usize)
            && is_current(other)
        {
            return Ok(other);
        }
        let mut miss = Miss { key: (origin.return_address, origin.stack_pointer), nearest: None };
        // Each branch leads to a stack that was learnt later, so this ends.
        'stacks: while let Some(&Branch { stack, passed }) = self.branches.get(&miss.key) {
            let stack = stack as usize;
            for (depth, check) in self.stacks[stack].checks().enumerate().skip(passed as usize) {
                // SAFETY: the slot lies between this same stack pointer and the top of this thread's stack.
                let word = unsafe { check.read() };
                if word != check.word {
                    // No stack pointer is as low as this number.
                    miss = Miss { key: (word, stack * MOST_FRAMES + depth), nearest: Some(stack) };
                    continue 'stacks;
                }
            }
            return Ok(stack);
        }
        Err(miss)
    }

    #[inline(never)]
    unsafe fn name_of(
        &mut self,
        index: usize,
        origin: Origin,
        name: impl FnOnce(&[Frame], u32) -> Name<T>,
    ) -> Option<T> {
        let interpreter = self.stacks[index].interpreter;
        // SAFETY: this thread is in a call of native code, so its own Python frames stay as they are.
        let key = interpreter.map(|interpreter| (index, unsafe { interpreter.own_fingerprint() }));
        if let Some(name) = key.and_then(|key| Named::still_valid(self.interpreted.get_mut(&key)?)) {
            return Some(name);
        }
        let _hold = fork::hold()?;
        let mut frames: Vec<_> = self.unwind(origin).iter().map(Step::frame).collect();
        if let Some(interpreter) = interpreter {
            // SAFETY: as above.
            let lines = unsafe { interpreter.own_frames(&mut self.lines) };
            if !lines.is_empty() {
                frames.truncate((frames.len() - 1).max(1));
                frames.extend(lines);
            }
        }
        if self.interpreted.len() >= MOST_STACKS {
            self.interpreted.clear();
        }
        let named = match key {
            Some(key) => self.interpreted.entry(key).or_default(),
            None => &mut self.stacks[index].named,
        };
        Some(Named::ask(named, |calls| name(&frames, calls)))
    }

    #[cold]
    fn learn(&mut self, origin: Origin, mut miss: Miss) -> Option<usize> {
        let _hold = fork::hold()?;
        if self.stacks.len() >= MOST_STACKS {
            self.stacks.clear();
            self.branches.clear();
            self.interpreted.clear();
            miss = Miss { key: (origin.return_address, origin.stack_pointer), nearest: None };
        }
        let steps = self.unwind(origin);
        let telling = steps.iter().rposition(|step| !is_of_c_runtime(step)).map_or(0, |last| last + 1);
        let slots = steps[..telling].iter().skip(1).map_while(|step| step.slot.filter(|slot| slot.is_multiple_of(8)));
        // SAFETY: the walk has just read these slots. Unlike its addresses, the words keep any signature.
        let checks = slots.map(|slot| Check { slot, word: unsafe { (slot as *const usize).read_volatile() } });
        let mut checks: Vec<Check> = checks.collect();
        checks.resize(checks.len().max(1).next_multiple_of(GROUP), Check::passing());
        let passed = miss.nearest.map_or(0, |nearest| {
            let depth = miss.key.1 % MOST_FRAMES;
            let nearest: Vec<_> = self.stacks[nearest].checks().copied().collect();
            let differing = Check { slot: nearest[depth].slot, word: miss.key.0 };
            // Behind a frame whose size varies, the slots themselves may differ.
            if checks.starts_with(&nearest[..depth]) && checks.get(depth) == Some(&differing) { depth + 1 } else { 0 }
        });
        let interpreter = Interpreter::get().filter(|python| steps.iter().any(|step| python.has_code_at(step.address)));
        self.branches.insert(miss.key, Branch { stack: self.stacks.len() as u32, passed: passed as u32 });
        let ((&nearest, further), next) = (checks.as_chunks().0.split_first()?, [self.stacks.len() as u32; 2]);
        self.stacks.push(Known { origin, next, nearest, further: further.into(), interpreter, named: None });
        Some(self.stacks.len() - 1)
    }

    /// At least the origin's own frame, and nothing beyond the first frame of the Python interpreter.
    #[inline(never)]
    fn unwind(&mut self, origin: Origin) -> Vec<Step> {
        let here = machine::here();
        let Origin { return_address: address, stack_pointer } = origin;
        let first = Step { address, function: address, stack: stack_pointer + machine::PUSHED_BY_CALL, slot: None };
        let Some(top) = self.bounds.get_or_insert_with(ThreadStack::current).top_above(here.stack) else {
            return vec![first];
        };
        self.unwinder.forget_unloaded();
        // SAFETY: all of a thread's stack above its stack pointer is mapped.
        let memory = unsafe { Direct::new(here.stack..top) };
        let mut steps = Vec::new();
        for step in self.unwinder.walk(here, memory).skip_while(|step| step.stack < first.stack).take(MOST_FRAMES) {
            steps.push(step);
            if Interpreter::get().is_some_and(|python| python.has_code_at(step.address)) {
                break;
            }
        }
        if steps.first().is_some_and(|step| step.address == address) { steps } else { vec![first] }
    }
}

/// The frames that have started a thread, or called `main`, are the same for all its calls, and need no check.
fn is_of_c_runtime(step: &Step) -> bool {
    // SAFETY: it takes no pointer.
    let entry = unsafe { libc::getauxval(libc::AT_ENTRY) } as usize;
    step.function == entry + 1 || Object::containing(step.address).is_some_and(|it| it.name_starts_with(&["libc.so"]))
}

/// A coroutine or a signal handler may run on another stack, whose end nobody can tell us.
struct ThreadStack {
    limits: Range<usize>,
    /// Under `ulimit -s unlimited` the main thread's limits include room that the heap may take.
    mapped_from: usize,
}

impl ThreadStack {
    fn current() -> Self {
        let mut attributes = MaybeUninit::uninit();
        let (mut start, mut size) = (std::ptr::null_mut(), 0);
        // SAFETY: the attributes are read and destroyed only if they were filled.
        unsafe {
            if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
                libc::pthread_attr_getstack(attributes.as_ptr(), &raw mut start, &raw mut size);
                libc::pthread_attr_destroy(attributes.as_mut_ptr());
            }
        }
        let limits = start as usize..start as usize + size;
        Self { mapped_from: limits.end, limits }
    }

    fn top_above(&mut self, pointer: usize) -> Option<usize> {
        while self.limits.contains(&pointer) && pointer < self.mapped_from {
            // SAFETY: it takes no pointer.
            let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
            let mut resident = [0; 256];
            let from = (pointer & !(page - 1))
                .max(self.mapped_from.saturating_sub(resident.len() * page).next_multiple_of(page));
            // Unlike `msync`, this way of asking whether a range is mapped is no error to valgrind.
            // SAFETY: it only writes a byte for each page, and there is room for that many.
            if unsafe { libc::mincore(from as _, self.mapped_from - from, resident.as_mut_ptr()) } != 0 {
                break;
            }
            self.mapped_from = from;
        }
        (self.mapped_from..self.limits.end).contains(&pointer).then_some(self.limits.end)
    }
}
