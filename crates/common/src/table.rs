//! Aligned columns for the subcommands' output, in kubectl's manner.

use comfy_table::{Table, presets};

use crate::text::one_line;

/// Lays `rows` out under `header`, three spaces apart.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| one_line(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}

#[cfg(test)]
mod tests {
    #[test]
    fn columns_are_three_spaces_apart_and_no_line_ends_in_one() {
        let rows = [["a-long-name", ""], ["b", "x\ny"]].map(|row| row.map(String::from));
        assert_eq!(
            super::table(["NAME", "WHY"], rows),
            "NAME          WHY\na-long-name\nb             x\\ny"
        );
    }
}
