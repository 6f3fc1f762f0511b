//! Clusters points that are spread over the ranks.
//!
//! ```sh
//! cargo build --release --example kmeans
//! allround launch -n 4 -- target/release/examples/kmeans
//! ```

use allround::op::Sum;
use allround::{Communicator, InPlace};

const POINTS: usize = 300_000;
const TRUE_CENTRES: [[f64; 2]; 3] = [[-4.0, 0.0], [1.0, 5.0], [6.0, -2.0]];

/// The same point whichever rank asks, so that the answer does not depend on their number.
fn point(index: usize) -> [f64; 2] {
    let mut random = fastrand::Rng::with_seed(index as u64);
    TRUE_CENTRES[index % 3].map(|coordinate| coordinate + 4.0 * (random.f64() - 0.5))
}

fn nearest(centres: &[[f64; 2]], [x, y]: [f64; 2]) -> usize {
    let distance = |&centre: &usize| (centres[centre][0] - x).powi(2) + (centres[centre][1] - y).powi(2);
    (0..centres.len()).min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap()
}

pub fn main() -> allround::Result<()> {
    let world = Communicator::world()?;
    let points: Vec<_> = (world.rank()..POINTS).step_by(world.size()).map(point).collect();

    let mut centres = if world.rank() == 0 { [[-1.0, 0.0], [0.0, 1.0], [1.0, 0.0]] } else { [[0.0; 2]; 3] };
    world.bcast(&mut centres, 0).run()?;

    loop {
        // For each centre, the sums of x and y over its points, and their number.
        let mut totals = [[0.0; 3]; 3];
        for &[x, y] in &points {
            let total = &mut totals[nearest(&centres, [x, y])];
            *total = [total[0] + x, total[1] + y, total[2] + 1.0];
        }
        world.allreduce(InPlace, totals.as_flattened_mut(), Sum).run()?;

        // All ranks get the same bits, so all leave the loop together.
        let moved = totals.map(|[x, y, count]| [x / count, y / count]);
        if moved == centres {
            break;
        }
        centres = moved;
    }

    if world.rank() == 0 {
        println!("{} ranks found the centres {centres:.2?}", world.size());
    }
    Ok(())
}
