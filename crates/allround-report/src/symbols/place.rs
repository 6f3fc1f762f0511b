//! Where a call was made, and from where that was called.

use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::text::file_name;

/// Where a call was made, as far as that is certain. The default is an unknown place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The function that made the call, demangled.
    pub caller: Option<String>,
    pub module: Option<String>,
    /// The address of the call in the module, given when there is no line.
    pub offset: Option<u64>,
    /// The communicator, which stands in for the place where the interface shows no caller.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// Innermost first, from the function that made the call. The JSON has only their names.
    #[serde(rename = "callers", serialize_with = "names")]
    pub stack: Vec<Arc<Frame>>,
    /// The frames that tell this stack from the others of its line, and the program's own beneath a library.
    pub called_from: Vec<Arc<Frame>>,
}

/// A function on a stack, and the line that it has come to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct Frame {
    /// Without its arguments.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub module: Option<String>,
    /// Where the function starts in the module, given when it has no name.
    pub offset: Option<u64>,
    /// Whether it is the executable's or the script's, and not a library's.
    #[serde(skip)]
    pub(crate) is_own: bool,
}

fn names<S: Serializer>(stack: &[Arc<Frame>], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(stack.iter().map(|frame| frame.name()))
}

impl Frame {
    /// Of the function, or else its address.
    pub fn name(&self) -> String {
        match self {
            Self { function: Some(function), .. } => function.clone(),
            Self { module: Some(module), offset: Some(offset), .. } => format!("{}+{offset:#x}", file_name(module)),
            _ => "unknown code".into(),
        }
    }

    /// Whether it belongs to a language's runtime, where a user would rather hear of its caller.
    pub(crate) fn is_runtime(&self) -> bool {
        const LIBRARIES: [&str; 12] = [
            "libc",
            "libm",
            "libmvec",
            "libpthread",
            "librt",
            "ld",
            "linux",
            "libstdc++",
            "libgcc_s",
            "libgfortran",
            "libgomp",
            "libomp",
        ];
        let (module, file) = (self.module.as_deref().unwrap_or(""), self.file.as_deref().unwrap_or(""));
        LIBRARIES.contains(&library_name(module)) || module.contains("-packages/") || file.starts_with("/usr/include/")
    }
}

/// Without its folder and version.
pub(super) fn library_name(path: &str) -> &str {
    let name = file_name(path);
    if name.contains(".so") { name.split(['.', '-']).next().unwrap_or(name) } else { "" }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())?;
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, " ({}:{line})", file_name(file)),
            _ => Ok(()),
        }
    }
}

impl Place {
    /// For sentences: no folders, and at most two callers.
    pub(crate) fn brief(&self) -> String {
        let line = self.brief_line();
        match &self.called_from[..] {
            [] => line,
            [only] => format!("{line}, called from {only}"),
            [first, .., last] => format!("{line}, called from {first} under {last}"),
        }
    }

    /// The same with the function's name, also where there is a line.
    pub(crate) fn in_function(&self) -> String {
        let function = self.function().filter(|_| self.line.is_some());
        function.map_or_else(|| self.brief(), |function| format!("{function}, {}", self.brief()))
    }

    /// [`Self::brief`] without callers.
    pub(crate) fn brief_line(&self) -> String {
        match (self.position(file_name), self.function()) {
            (position, Some(function)) if self.line.is_none() => format!("{position} ({function})"),
            (position, _) => position,
        }
    }

    /// The short name of the function that made the call.
    pub(crate) fn function(&self) -> Option<&str> {
        self.stack.first()?.function.as_deref()
    }

    /// All the callers that tell it apart, innermost first. `None` if it needs none.
    pub(crate) fn route(&self) -> Option<String> {
        let frames: Vec<_> = self.called_from.iter().map(ToString::to_string).collect();
        (!frames.is_empty()).then(|| frames.join(" < "))
    }

    /// A call of the function here, for sentences.
    pub(crate) fn call(&self, function: &str) -> String {
        format!("{function} {} {}", if self.label.is_some() { "on" } else { "at" }, self.brief())
    }

    /// The same, whichever other stacks the line has in one run: the line, and the innermost of its callers.
    pub(crate) fn identity(&self, function: &str) -> String {
        let callers: Vec<_> = self.stack.iter().skip(1).take(3).map(|frame| frame.name()).collect();
        let route = if callers.is_empty() { String::new() } else { format!(" < {}", callers.join(" < ")) };
        format!("{function} at {}{route}", self.brief_line())
    }

    fn position(&self, path: impl Fn(&str) -> &str) -> String {
        match self {
            Self { file: Some(file), line: Some(line), .. } => format!("{}:{line}", path(file)),
            Self { module: Some(module), offset: Some(offset), .. } => format!("{}+{offset:#x}", path(module)),
            Self { label: Some(label), .. } => label.clone(),
            _ => "an unknown site".into(),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.position(|path| path))
    }
}

/// For each of the stacks that end in one line, which are sorted, the frames worth showing.
pub(super) fn telling_frames(stacks: &[&[Arc<Frame>]]) -> Vec<Vec<Arc<Frame>>> {
    // A stack parts from any other where it parts from the neighbours between them, whichever is innermost.
    let parting = |pair: &[&[Arc<Frame>]]| pair[0].iter().zip(pair[1]).take_while(|(a, b)| a == b).count();
    let partings: Vec<usize> = stacks.windows(2).map(parting).collect();
    let mut depths = vec![Vec::new(); stacks.len()];
    let mut sweep = |steps: &mut dyn Iterator<Item = (usize, usize)>| {
        let mut rising: Vec<usize> = Vec::new();
        for (index, parting) in steps {
            rising.retain(|depth| *depth < parting);
            rising.push(parting);
            depths[index].extend(&rising);
        }
    };
    sweep(&mut (1..).zip(partings.iter().copied()));
    sweep(&mut partings.iter().copied().enumerate().rev());

    let choose = |(stack, mut depths): (&&[Arc<Frame>], Vec<usize>)| {
        let named_from = |depth: usize| (depth..stack.len()).find(|depth| stack[*depth].function.is_some());
        depths.extend(named_from(0));
        // An address still tells stacks apart, but says little without the nearest caller that has a name.
        depths.extend(depths.clone().into_iter().filter_map(named_from));
        // A `main` without its line says nothing.
        let is_telling = |frame: &Frame| frame.line.is_some() || frame.function.as_deref().is_some_and(|f| f != "main");
        depths.extend(stack.iter().position(|frame| frame.is_own).filter(|depth| is_telling(&stack[*depth])));
        depths.sort_unstable();
        depths.dedup();
        depths.into_iter().filter(|depth| *depth > 0).filter_map(|depth| stack.get(depth).cloned()).collect()
    };
    stacks.iter().zip(depths).map(choose).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A frame in capitals is the program's own, and one that is a number has no name.
    fn told(stacks: &[&str]) -> Vec<String> {
        let frame = |name: &str| {
            let offset = name.parse().ok();
            let (function, is_own) = (offset.is_none().then(|| name.into()), name.starts_with(char::is_uppercase));
            Arc::new(Frame { function, offset, is_own, module: Some("lib".into()), ..Frame::default() })
        };
        let stacks: Vec<Vec<_>> = stacks.iter().map(|stack| stack.split(' ').map(frame).collect()).collect();
        let told = telling_frames(&stacks.iter().map(Vec::as_slice).collect::<Vec<_>>());
        told.iter().map(|frames| frames.iter().map(|frame| frame.name()).collect::<Vec<_>>().join(" ")).collect()
    }

    #[test]
    fn a_stack_is_told_by_the_frames_where_it_parts_from_others() {
        assert_eq!(told(&["Dot Step Main"]), [""]);
        assert_eq!(told(&["Dot Pressure Step", "Dot Velocity Step"]), ["Pressure", "Velocity"]);
        let solvers =
            ["wait halo mul cg solve", "wait halo mul grid down", "wait halo mul grid up", "wait halo smooth"];
        assert_eq!(told(&solvers), ["mul cg", "mul grid down", "mul grid up", "smooth"]);
    }

    #[test]
    fn a_library_shows_the_program_and_an_address_the_nearest_name() {
        assert_eq!(told(&["norm solve Step Main"]), ["Step"]);
        assert_eq!(told(&["1 2 solve run"]), ["solve"]);
        assert_eq!(told(&["wait 1 solve", "wait 2 solve"]), ["lib+0x1 solve", "lib+0x2 solve"]);
    }
}
