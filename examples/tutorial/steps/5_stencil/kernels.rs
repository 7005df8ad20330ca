use kernweave::prelude::*;

/// One step of the heat equation, on a plate whose edges are held at their temperature.
#[kernel]
pub fn diffuse(before: &View<f32, 2>, after: &mut Out<f32, 2>, rate: f32, [row, column]: Index2) {
    let [rows, columns] = before.shape();
    let mut heat = before[[row, column]];
    // Without this test the run would fail, with the line of the index that is out of bounds.
    if row > 0 && row < rows - 1 && column > 0 && column < columns - 1 {
        let vertical = before[[row - 1, column]] + before[[row + 1, column]];
        let horizontal = before[[row, column - 1]] + before[[row, column + 1]];
        heat += rate * (vertical + horizontal - 4.0 * heat);
    }
    after[[row, column]] = heat;
}
