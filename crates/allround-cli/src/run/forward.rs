//! Gets the library and its settings to the ranks on every host.
//!
//! Hydra and srun pass the whole environment on unless told otherwise. Open MPI passes on only what it is asked to,
//! and is asked through the environment, so that a launcher inside a script is reached too.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::{env, iter};

use super::loading::PYTHON_PATH;
use super::programs::executable;

/// A variable that the ranks need, and its value.
type Setting = (OsString, OsString);

const PRELOAD: &str = "LD_PRELOAD";

/// Adds `arguments` to a command whose environment is complete.
pub fn add_arguments(command: &mut Command, arguments: &[OsString]) {
    let settings = settings(command);
    let names = || settings.iter().map(|(name, _)| name.as_os_str());
    // Open MPI 4's public list would forbid `-x`. This is the one that its `--tune` files fill.
    let carriers: Vec<_> = settings.iter().map(|setting| carrier(command, setting)).collect();
    extend_list(command, "OMPI_MCA_mca_base_env_list_internal", None, ";", carriers.iter().map(OsString::as_os_str));
    extend_list(command, "PMIX_MCA_pmdl_ompi_include_envars", Some("OMPI_*"), ",", names());
    if env::var_os("SLURM_EXPORT_ENV").is_some_and(|list| !exports_all(&list)) {
        extend_list(command, "SLURM_EXPORT_ENV", None, ",", names());
    }
    let launcher = Path::new(command.get_program()).file_name().unwrap_or_default().to_string_lossy().into_owned();
    let is_launcher = ["mpirun", "mpiexec", "orterun", "prterun", "srun"].iter().any(|name| launcher.starts_with(name));
    for context in arguments.split_inclusive(|word| word == ":") {
        let (options, program) = context.split_at(if is_launcher { count_options(context) } else { 0 });
        command.args(amend(options, &settings)).args(program);
    }
}

/// How many words come before the program, whose own arguments are never touched. 0 if it cannot be found.
fn count_options(words: &[OsString]) -> usize {
    let names_a_helper = |option: &OsString| {
        let endings = ["_agent", "-agent", "-launcher", "-bootstrap", "-exec", "prolog", "epilog"];
        endings.iter().any(|ending| option.to_string_lossy().ends_with(ending))
    };
    let is_value = |index: usize| {
        index > 0 && names_a_helper(&words[index - 1])
            || index > 1 && words[index - 1] == PRELOAD && words[index - 2] != "-x"
    };
    (0..words.len()).find(|&index| !is_value(index) && executable(&words[index]).is_some()).unwrap_or(0)
}

/// What `run` has set, and whatever else the user has set for allround. Another host may have a Python path of its own.
fn settings(command: &Command) -> Vec<Setting> {
    let is_set = |name: &OsStr| command.get_envs().any(|(set, _)| set == name);
    let inherited = env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(b"ALLROUND_") && !is_set(name));
    let set = command.get_envs().filter(|(name, _)| *name != PYTHON_PATH);
    set.filter_map(|(name, value)| Some((name.into(), value?.into()))).chain(inherited).collect()
}

/// The variable to list for a setting. Open MPI 4 takes a listed value that holds `=` for the assignment to pass on.
fn carrier(command: &mut Command, (name, value): &Setting) -> OsString {
    if !value.as_bytes().contains(&b'=') {
        return name.clone();
    }
    let carrier = OsString::from_iter(["CARRY_".as_ref(), name.as_os_str()]);
    command.env(&carrier, OsString::from_iter([name.as_os_str(), "=".as_ref(), value]));
    carrier
}

fn extend_list<'a>(
    command: &mut Command,
    variable: &str,
    default: Option<&str>,
    separator: &str,
    names: impl Iterator<Item = &'a OsStr>,
) {
    let present = env::var_os(variable).or(default.map(OsString::from));
    command.env(variable, extended(&present.unwrap_or_default(), separator, names));
}

fn extended<'a>(list: &OsStr, separator: &str, items: impl Iterator<Item = &'a OsStr>) -> OsString {
    let kept = Some(list).filter(|list| !list.is_empty() && !list.eq_ignore_ascii_case("none"));
    let items = kept.map(OsString::from).into_iter().chain(items.map(OsString::from));
    items.collect::<Vec<_>>().join(separator.as_ref())
}

fn exports_all(list: &OsStr) -> bool {
    list.as_bytes().split(|&byte| byte == b',').any(|item| item.eq_ignore_ascii_case(b"all"))
}

/// The launcher's arguments, with ours added wherever the user replaces `LD_PRELOAD` or limits the environment.
fn amend(arguments: &[OsString], settings: &[Setting]) -> Vec<OsString> {
    let names = || settings.iter().map(|(name, _)| name.as_os_str());
    let preload = settings.iter().find(|(name, _)| name == PRELOAD).map(|(_, list)| list.as_os_str());
    let with_ours = |theirs: &OsStr| extended(theirs, ":", preload.into_iter());
    let export = |list: &OsStr| {
        let item = |item| match OsStr::from_bytes(item) {
            assignment if item.starts_with(b"LD_PRELOAD=") => with_ours(assignment),
            other => other.into(),
        };
        let items: Vec<_> = list.as_bytes().split(|&byte| byte == b',').map(item).collect();
        let is_new =
            |name: &&OsStr| !exports_all(list) && (*name != PRELOAD || !list.to_string_lossy().contains(PRELOAD));
        extended(&items.join(",".as_ref()), ",", names().filter(is_new))
    };

    let words: Vec<_> = arguments.iter().map(|word| word.to_str().unwrap_or_default()).collect();
    let before =
        |index: usize, distance| index.checked_sub(distance).map_or("", |index| words[index].trim_start_matches('-'));
    let amended = arguments.iter().enumerate().flat_map(|(index, word)| {
        match (before(index, 2), before(index, 1), words[index]) {
            (_, "x" | "genv" | "env", text) if text.starts_with("LD_PRELOAD=") => vec![with_ours(word)],
            ("genv" | "env", PRELOAD, _) => vec![with_ours(word)],
            (_, "genvlist" | "envlist", _) => vec![extended(word, ",", names())],
            (_, _, "-genvnone" | "-envnone") => {
                let flag = words[index].trim_end_matches("none");
                let is_given = |name: &OsStr| name == PRELOAD && words.iter().any(|word| word.starts_with(PRELOAD));
                let assignments = settings.iter().filter(|(name, _)| !is_given(name));
                iter::once(word.clone())
                    .chain(assignments.flat_map(|(name, value)| [flag.into(), name.clone(), value.clone()]))
                    .collect()
            }
            (_, "export", _) if words[index - 1] == "--export" => vec![export(word)],
            (_, _, text) if let Some(list) = text.strip_prefix("--export=") => {
                vec![OsString::from_iter(["--export=".into(), export(list.as_ref())])]
            }
            _ => vec![word.clone()],
        }
    });
    amended.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_programs_own_arguments_are_not_options() {
        for (words, options) in [
            ("-n 2 sh --export=csv", 2),
            ("--mca plm_rsh_agent sh -x A sh -x LD_PRELOAD=a", 5),
            ("-launcher-exec /bin/sh /bin/sh -genvnone", 2),
            ("-genv LD_PRELOAD /bin/sh sh", 3),
            ("-x LD_PRELOAD sh sh", 2),
            ("-n 2 only-on-other-hosts --export=csv", 0),
        ] {
            assert_eq!(count_options(&words.split(' ').map(OsString::from).collect::<Vec<_>>()), options, "{words}");
        }
    }

    #[test]
    fn the_users_own_choices_are_kept_and_ours_added() {
        let settings = [("ALLROUND_OUTPUT".into(), "/out".into()), (PRELOAD.into(), "/ours".into())];
        for (given, expected) in [
            ("-x LD_PRELOAD -x A=1 -n 2 app", "-x LD_PRELOAD -x A=1 -n 2 app"),
            ("-x LD_PRELOAD=/theirs app", "-x LD_PRELOAD=/theirs:/ours app"),
            ("-genv LD_PRELOAD /theirs app", "-genv LD_PRELOAD /theirs:/ours app"),
            ("-env LD_PRELOAD=/theirs app", "-env LD_PRELOAD=/theirs:/ours app"),
            ("-genvlist A,B app", "-genvlist A,B,ALLROUND_OUTPUT,LD_PRELOAD app"),
            ("-genvnone app", "-genvnone -genv ALLROUND_OUTPUT /out -genv LD_PRELOAD /ours app"),
            ("-genvnone -genv LD_PRELOAD /t", "-genvnone -genv ALLROUND_OUTPUT /out -genv LD_PRELOAD /t:/ours"),
            ("--export=NONE app", "--export=ALLROUND_OUTPUT,LD_PRELOAD app"),
            ("--export A,LD_PRELOAD=/t app", "--export A,LD_PRELOAD=/t:/ours,ALLROUND_OUTPUT app"),
            ("--export=ALL,LD_PRELOAD=/t app", "--export=ALL,LD_PRELOAD=/t:/ours app"),
            ("--export=ALL app", "--export=ALL app"),
        ] {
            let words: Vec<_> = given.split(' ').map(OsString::from).collect();
            assert_eq!(amend(&words, &settings).join(" ".as_ref()), expected);
        }
    }
}
