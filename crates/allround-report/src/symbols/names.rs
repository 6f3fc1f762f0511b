//! The names of functions, as their authors wrote them.

pub fn demangle(name: &str) -> String {
    match name.strip_prefix("__").and_then(|name| name.split_once("_MOD_")) {
        Some((fortran_module, procedure)) => format!("{fortran_module}::{procedure}"),
        // The C++ demangler would read a short C name such as `f` as a type.
        None if name.starts_with("_Z") || name.starts_with("_R") => addr2line::demangle_auto(name.into(), None).into(),
        None => name.into(),
    }
}

/// A function's name without its arguments, those of its templates, its return type and what the compiler added.
pub fn short(name: &str) -> String {
    let name = name.replace("(anonymous namespace)::", "");
    let (mut short, mut depth, mut rest) = (String::new(), 0_u32, name.as_str());
    while let Some(next) = rest.chars().next() {
        let is_operator = rest.strip_prefix("operator").filter(|_| !short.ends_with(is_in_word) || depth > 0);
        if let Some(after) = is_operator.filter(|after| !after.starts_with(is_in_word)) {
            let length = "operator".len() + operator_length(after);
            short += if depth == 0 { &rest[..length] } else { "" };
            rest = &rest[length..];
            continue;
        }
        rest = &rest[next.len_utf8()..];
        match next {
            '<' | '(' | '[' => depth += 1,
            '>' | ')' | ']' => depth = depth.saturating_sub(1),
            _ if depth > 0 => {}
            // GCC names its copies of a function like `solve.constprop.0`.
            '.' if !short.is_empty() => break,
            ' ' => {
                let word = rest.split(|c| !is_in_word(c)).next().unwrap_or_default();
                if ["", "const", "volatile"].contains(&word) {
                    rest = rest[word.len()..].trim_start_matches('&');
                } else {
                    // All so far was the return type.
                    short.clear();
                }
            }
            _ => short.push(next),
        }
    }
    if short.is_empty() { name } else { short }
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Of the sign or type that follows the word `operator`.
fn operator_length(after: &str) -> usize {
    const BRACKETED: [&str; 13] = ["()", "[]", "<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "<", ">"];
    let bracketed = BRACKETED.into_iter().find(|sign| after.starts_with(sign)).map(str::len);
    bracketed.or_else(|| after.find(['(', '<'])).unwrap_or(after.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_keeps_every_scope() {
        let cases = [
            ("main", "main"),
            ("solve.constprop.0", "solve"),
            ("grid::halo._omp_fn.1", "grid::halo"),
            ("LAMMPS_NS::PairLJCut::compute(int, int)", "LAMMPS_NS::PairLJCut::compute"),
            ("a::Field<double, b::Mesh<3> >::Boundary::evaluate(int (*)(char)) const", "a::Field::Boundary::evaluate"),
            ("a::tmp<b::F<int> > a::fvc::grad<double>(a::F<int> const&) [clone .cold]", "a::fvc::grad"),
            ("unsigned long const& a::(anonymous namespace)::pick[abi:cxx11](int) &&", "a::pick"),
            ("a::Matrix::operator()(int) const", "a::Matrix::operator()"),
            ("a::Stream& a::operator<< <int>(a::Stream&, int)", "a::operator<<"),
            ("a::Field<int>::operator+=(a::Field<int> const&)", "a::Field::operator+="),
            ("a::Flag::operator bool() const", "a::Flag::operator bool"),
            ("a::run(int) const::{lambda(int)#1}::operator()(int) const", "a::run::{lambda#1}::operator()"),
            ("cooperator_of(int)", "cooperator_of"),
            ("größe(", "größe"),
            ("<T as a::Trait>", "<T as a::Trait>"),
        ];
        assert_eq!(cases.map(|(name, _)| short(name)), cases.map(|(_, short)| short));
    }
}
