//! The tables in docs/algorithms.md are those of the code. A failure prints the table to paste in.

use allround_plan::{Collective, algorithms};

const MANUAL: &str = include_str!("../../../../docs/algorithms.md");

fn assert_has_table<const COLUMNS: usize>(header: [&str; COLUMNS], rows: impl IntoIterator<Item = [String; COLUMNS]>) {
    let mut table = format!("| {} |\n{}|\n", header.join(" | "), "|---".repeat(COLUMNS));
    table.extend(rows.into_iter().map(|row| format!("| {} |\n", row.join(" | "))));
    assert!(MANUAL.contains(&format!("\n\n{table}\n")), "docs/algorithms.md should have this table:\n\n{table}");
}

#[test]
fn the_table_of_algorithms_is_the_registry() {
    let rows = Collective::ALL.into_iter().flat_map(|collective| {
        algorithms(collective).filter(move |algorithm| algorithm.collectives[0] == collective).map(|algorithm| {
            let reduces = algorithm.collectives.iter().any(|collective| collective.reduces());
            [
                algorithm.collectives.iter().map(|collective| collective.name()).collect::<Vec<_>>().join(", "),
                format!("`{}`", algorithm.name),
                algorithm.summary.to_owned(),
                if reduces { algorithm.order_text() } else { "-".into() },
                if algorithm.pipelined { "yes" } else { "no" }.into(),
            ]
        })
    });
    assert_has_table(["Collectives", "Algorithm", "What it does", "Order", "Pipelined"], rows);
}
