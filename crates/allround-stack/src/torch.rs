//! Tells a script's frames from those of PyTorch beneath it.

use crate::Frame;

/// The innermost line of Python outside PyTorch, its helpers and generated code, our backend for it, and Python's own library.
pub fn first_above_torch(frames: &[Frame]) -> Option<usize> {
    const OTHERS: [&str; 7] = [
        "-packages/torch/",
        "-packages/optree/",
        "-packages/typing_extensions.py",
        "/allround_torch/",
        "/torchinductor_",
        "<eval_with_key",
        "<frozen",
    ];
    let files = || frames.iter().map(|frame| if let Frame::Source(line) = frame { Some(&*line.file) } else { None });
    // A build from source may lie anywhere, and a script may lie in a folder named torch.
    let root = files().flatten().find_map(|file| {
        let start = ["/torch/distributed/", "/torch/autograd/", "/torch/nn/"].iter().find_map(|it| file.rfind(it))?;
        Some(&file[..start + "/torch/".len()])
    });
    let is_scripts = |file: &str| {
        let is_pythons = file.contains("/lib/python3") && !file.contains("-packages/");
        !(is_pythons || OTHERS.iter().any(|it| file.contains(it)) || root.is_some_and(|root| file.starts_with(root)))
    };
    files().position(|file| file.is_some_and(is_scripts))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Line;

    #[test]
    fn the_script_is_found_wherever_it_and_pytorch_lie() {
        let first = |files: &[&str]| {
            let line =
                |file: &&str| Frame::Source(Line { file: file.to_string(), line: 1, function: String::new() }.into());
            first_above_torch(&files.iter().map(line).collect::<Vec<_>>())
        };
        assert_eq!(first(&["/v/lib/python3.12/site-packages/torch/optim/sgd.py", "/home/torch/train.py"]), Some(1));
        assert_eq!(first(&["/src/torch/distributed/a.py", "/src/torch/_ops.py", "/src/train.py"]), Some(2));
        assert_eq!(
            first(&["/usr/lib/python3.12/contextlib.py", "/v/lib/python3.12/site-packages/trainer/a.py"]),
            Some(1)
        );
        assert_eq!(first(&["/cache/allround_torch/work.py", "/usr/lib/python3.12/threading.py"]), None);
    }
}
